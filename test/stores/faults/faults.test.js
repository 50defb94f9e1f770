import { setTimeout as sleep } from 'node:timers/promises'
import { createLimiter } from 'fastify-limiter'
import { Redis } from 'ioredis'
import { Redis as Valkey } from 'iovalkey'
import { createSentinel } from 'redis'
import tap from 'tap'
import { appFor, clientFor, closing, opened, OUTAGE_TIMEOUT_MS, PLAIN_CLIENTS, serverFor, settlesAtOnce, traffic } from '../../helpers/redis-apps.js'
import { startSentinel, until } from '../../helpers/redis-server.js'

// The tests mostly wait, each on servers of its own.
tap.jobs = 4

const policies = {
  wide: { max: 1_000_000, timeWindow: '1 hour' },
  narrow: { max: 2, timeWindow: '1 hour' }
}

/** Takes an app under traffic through one outage. */
async function survives (t, client, { fail, mend, serving }) {
  const app = await appFor(t, client, policies)
  const load = traffic(t, () => app.get('wide', 'busy'))
  await load.flows()

  await fail()
  await app.reaches('down')
  t.ok(await settlesAtOnce(app.limiter.tryAcquire('wide', 'other')), 'once it is known, nobody waits')
  t.same(await app.statuses(3, 'narrow', 'during'), [200, 200, 429], 'local memory keeps the limit')
  await load.flows()

  await mend()
  await app.reaches('up')
  await load.flows()
  t.same(await app.statuses(3, 'narrow', 'after'), [200, 200, 429])
  t.ok(await serving.command('EXISTS', 'fastify-limiter:v1:{after}:narrow:fixed-window'), 'Redis counts again')
  t.ok(await until(() => serving.command('EXISTS', 'fastify-limiter:v1:{during}:narrow:fixed-window')), 'and hears of what it missed')
  t.has(await app.limiter.peek('narrow', 'during'), { used: 2, degraded: false })

  const results = await load.stop()
  t.same([...new Set(results.map(({ result }) => result.statusCode))], [200])
  t.ok(Math.max(...results.map(({ tookMs }) => tookMs)) < OUTAGE_TIMEOUT_MS + 4000, 'no request hung')
  t.same(app.changes, ['down', 'up'])
  t.match(app.lines.map(({ level }) => level).join(), /^(40,)?50,30$/, 'one line for each change, and one for a call that failed first')
  t.not(app.lines.at(-2).err.message, '', 'the line says why')
  t.notMatch(JSON.stringify(app.lines), 'busy', 'and holds no key')
}

const iovalkey = (t, { host, port }) => closing(t, new Valkey({ host, port, disconnectTimeout: 0 }))

for (const [name, connect] of Object.entries({ ...PLAIN_CLIENTS, iovalkey })) {
  async function connected (t) {
    const server = await serverFor(t)
    const client = connect(t, server)
    await client.ping()
    return { server, client }
  }

  tap.test(`Redis is killed and restarted (${name})`, async t => {
    const { server, client } = await connected(t)
    await survives(t, client, { fail: server.kill, mend: server.restart, serving: server })
  })

  tap.test(`Redis is frozen and thawed (${name})`, async t => {
    const { server, client } = await connected(t)
    await survives(t, client, { fail: server.freeze, mend: server.thaw, serving: server })
  })

  tap.test(`SCRIPT FLUSH loses no count, and is no outage (${name})`, async t => {
    const { server, client } = await connected(t)
    const app = await appFor(t, client, policies)
    const load = traffic(t, () => app.get('wide', 'busy'))
    for (let round = 0; round < 3; round++) {
      await load.flows()
      await server.command('SCRIPT', 'FLUSH')
    }
    await load.flows()
    const { length } = await load.stop()
    t.has(await app.limiter.peek('wide', 'busy'), { remaining: policies.wide.max - length })
    t.same(app.changes, [])
  })

  tap.test(`an app boots without Redis, and counts there once it comes (${name})`, async t => {
    const server = await serverFor(t)
    await server.kill()
    const app = await appFor(t, connect(t, server), policies)
    const load = traffic(t, () => app.get('wide', 'busy'))
    t.same(await app.statuses(3, 'narrow', 'a'), [200, 200, 429])
    await server.restart()
    await app.reaches('up')
    await load.stop()
    t.has(await app.limiter.tryAcquire('narrow', 'a'), { allowed: false, degraded: false })
    t.same(app.changes, ['down', 'up'])
  })
}

const sentinelClients = {
  ioredis: (t, { name, sentinels }, options) => closing(t, new Redis({ name, sentinels, ...options })),
  iovalkey: (t, { name, sentinels }, options) => closing(t, new Valkey({ name, sentinels, ...options })),
  'node-redis': (t, { name, sentinels }) => opened(t, createSentinel({ name, sentinelRootNodes: sentinels }))
}

async function failsOver (t, connect, fault, options) {
  const set = await startSentinel()
  t.teardown(set.stop)
  const client = connect(t, set, options)
  await until(() => client.status === 'ready' || client.isReady)
  const app = await appFor(t, client, policies)
  const load = traffic(t, () => app.get('wide', 'busy'))
  await until(async () => !(await app.limiter.tryAcquire('wide', 'other')).degraded)
  await app.get('narrow', 'a')
  await until(() => set.replica.command('EXISTS', 'fastify-limiter:v1:{a}:narrow:fixed-window'))

  await set.master[fault]()
  await until(async () => !(await app.limiter.tryAcquire('wide', 'other')).degraded)
  t.same(await app.statuses(2, 'narrow', 'a'), [200, 429])
  const results = await load.stop()
  t.same([...new Set(results.map(({ result }) => result.statusCode))], [200])
  t.match(app.changes.join(), /^(down,up)?$/, 'one outage, unless the client found the replica within the timeout')
}

for (const [name, connect] of Object.entries(sentinelClients)) {
  tap.test(`Sentinel fails over, and the replica has the counts (${name})`, t => failsOver(t, connect, 'kill'))
  tap.test(`Sentinel replaces a master that hangs (${name})`, t => failsOver(t, connect, 'freeze', { failoverDetector: true }))
}

const refusalsToWrite = {
  'is out of memory': server => ({
    fail: () => server.command('CONFIG', 'SET', 'maxmemory', 1),
    mend: () => server.command('CONFIG', 'SET', 'maxmemory', 0)
  }),
  'lacks the replicas that it must have': server => ({
    fail: () => server.command('CONFIG', 'SET', 'min-replicas-to-write', 1),
    mend: () => server.command('CONFIG', 'SET', 'min-replicas-to-write', 0)
  })
}

for (const [name, faultOf] of Object.entries(refusalsToWrite)) {
  tap.test(`a Redis that answers but ${name} is one outage`, async t => {
    const server = await serverFor(t)
    const client = clientFor(t, server)
    await client.ping()
    const { fail, mend } = faultOf(server)
    // Leaves time for several probes, none of which may pass.
    await survives(t, client, { fail, mend: () => sleep(700).then(mend), serving: server })
  })
}

for (const [name, connect] of Object.entries(PLAIN_CLIENTS)) {
  tap.test(`a Redis that is LOADING after a restart is one outage, and stops no start-up (${name})`, async t => {
    const server = await serverFor(t, { config: ['key-load-delay 20000', 'loading-process-events-interval-bytes 1024', 'rdbcompression no'] })
    // Without its check, ioredis is ready at once and meets the error, as node-redis does.
    const options = name === 'ioredis' ? { enableReadyCheck: false } : {}
    const client = connect(t, server, options)
    await client.ping()
    await server.command('EVAL', "for i = 1, 3000 do redis.call('SET', i, string.rep('x', 1100)) end", 0)
    await server.command('SAVE')
    async function mend () {
      const loaded = server.restart()
      await until(() => client.ping().then(() => false, ({ message }) => message.startsWith('LOADING')))
      const { limiter } = await appFor(t, client, policies)
      t.match(await limiter.health(), { store: 'down', error: { message: /LOADING/ } })
      await server.command('CONFIG', 'SET', 'key-load-delay', 0)
      await loaded
    }
    await survives(t, client, { fail: server.kill, mend, serving: server })
  })
}

tap.test('the timeout is 250 ms unless set', async t => {
  const server = await serverFor(t)
  const client = clientFor(t, server)
  await client.ping()
  const limiter = createLimiter({ policies, redis: client })
  t.teardown(limiter.close)
  const errors = []
  limiter.on('storeDown', ({ error }) => errors.push(error.message))
  server.freeze()
  t.has(await limiter.tryAcquire('narrow', 'a'), { allowed: true, degraded: true })
  t.same(errors, ['no answer within 250 ms'])
})
