// A wrong set-up is loud, a store that is merely away is not, and `health()` tells them apart.
import { execFileSync } from 'node:child_process'
import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { createStore, MemoryStore, RedisStore } from 'fastify-limiter'
import { Cluster } from 'ioredis'
import { createClient } from 'redis'
import tap from 'tap'
import { fakeTime } from '../../helpers/fake-time.js'
import {
  clientFor, closing, countAllowed, limiterFor, manualsUser, opened, OUTAGE_TIMEOUT_MS, PLAIN_CLIENTS, serverFor, started, subscribers, times
} from '../../helpers/redis-apps.js'
import { usesEveryFeature } from '../../helpers/redis-features.js'
import { freePort, HOST, startClusterOfOne, until } from '../../helpers/redis-server.js'
import { mapBackend, PATIENT_TIMEOUT } from '../../helpers/stores.js'

const code = 'FST_LIMITER_STORE_MISCONFIGURED'
const storeOn = (client, timeout = OUTAGE_TIMEOUT_MS) => new RedisStore({ client, timeout })
const queued = { max: 1, timeWindow: '1 hour', queue: { max: 1 } }
const [shared, withoutScripts, clusterOfOne] = await Promise.all([
  serverFor(tap), serverFor(tap, { config: ['rename-command EVAL ""', 'rename-command EVALSHA ""'] }), startClusterOfOne()
])
tap.teardown(clusterOfOne.stop)

let users = 0
/** Makes a user who may do all but what `rules` takes away, and gives the options to log in with. */
async function userWith (...rules) {
  const username = `user${users++}`
  await shared.command('ACL', 'SETUSER', username, 'on', '>secret', '~*', '&*', '+@all', ...rules)
  return { username, password: 'secret' }
}

/** Users have copied this line from that release's manual, so it must always be enough. Never change it. */
async function releasedUser (server) {
  const line = 'ACL SETUSER limiter on >secret ~fastify-limiter:* &fastify-limiter:* +eval +evalsha +time +get +getrange +set ' +
    '+setrange +pexpireat +del +mget +scan +publish +subscribe +info +ping +quit +select +asking +cluster|slots +cluster|info'
  await server.command(...line.split(' '))
  return { username: 'limiter', password: 'secret' }
}

/** What the server's ACL has denied, but for the CLIENT commands that clients send by themselves. */
async function denied (server) {
  const entries = await server.command('ACL', 'LOG')
  return entries.map(entry => entry.object ?? entry[entry.indexOf('object') + 1]).filter(object => !object.startsWith('client|'))
}

for (const [name, connect] of Object.entries(PLAIN_CLIENTS)) {
  tap.test(`a wrong password stops start-up (${name})`, async t => {
    const login = { ...await userWith(), password: 'wrong' }
    const error = { code, message: /WRONGPASS.*user name and password/ }
    await t.rejects(started(t, storeOn(connect(t, shared, login))), error)
    const client = connect(t, shared, login)
    await once(client, name === 'ioredis' ? 'reconnecting' : 'error').catch(() => until(() => client.status === 'reconnecting'))
    await t.rejects(started(t, storeOn(client)), error, 'also if the client has failed before')
  })

  tap.test(`a password that changes later is a wrong set-up (${name})`, async t => {
    const login = await userWith()
    const { limiter, lines } = await started(t, storeOn(connect(t, shared, login)))
    await until(async () => (await limiter.health()).store === 'up')
    await shared.command('ACL', 'SETUSER', login.username, 'resetpass', '>another')
    await shared.command('CLIENT', 'KILL', 'USER', login.username)
    await until(async () => await limiter.tryAcquire('api', login.username) && lines.some(({ msg }) => /set up wrongly.*WRONGPASS/.test(msg)))
    t.ok(await until(async () => (await limiter.health()).store === 'misconfigured'))
  })

  tap.test(`a missing password stops start-up (${name})`, async t => {
    const server = await serverFor(t, { config: ['requirepass secret'] })
    await t.rejects(started(t, storeOn(connect(t, server))), { code, message: /NOAUTH/ })
  })

  tap.test(`a missing permission stops start-up, and is named (${name})`, async t => {
    for (const command of ['TIME', 'GET', 'GETRANGE', 'SET', 'SETRANGE', 'PEXPIREAT', 'DEL', 'EVALSHA']) {
      const message = new RegExp(`serve us: (${command}: |.*'${command.toLowerCase()}').*Allow its user`)
      await t.rejects(started(t, storeOn(connect(t, shared, await userWith(`-${command}`)))), { code, message }, command)
    }
    await t.rejects(started(t, storeOn(connect(t, shared, await userWith('resetkeys', '~other:*')))), { code, message: /NOPERM/ }, 'the keys')
  })

  tap.test(`a missing EVAL stops start-up, also while Redis has the scripts (${name})`, async t => {
    await started(t, storeOn(connect(t, shared)))
    await t.rejects(started(t, storeOn(connect(t, shared, await userWith('-eval')))), { code, message: /'eval'/ })
  })

  tap.test(`scripts that are turned off stop start-up (${name})`, async t => {
    await t.rejects(started(t, storeOn(connect(t, withoutScripts))), { code, message: /unknown command.*needs scripts/ })
  })

  tap.test(`one server in cluster mode is exact behind a plain client (${name})`, async t => {
    const limiter = limiterFor(t, connect(t, clusterOfOne), { api: { max: 5, timeWindow: '1 hour' } })
    t.equal(countAllowed(await times(20, index => limiter.tryAcquire('api', index % 2))), 10)
    t.has(await limiter.health(), { store: 'up' })
    t.same([limiter.changes, limiter.stats().api.storeErrors], [[], 0])
  })

  for (const fault of ['kill', 'freeze']) {
    tap.test(`health() follows a ${fault}, which stops no start-up (${name})`, async t => {
      const server = await serverFor(t)
      const client = connect(t, server)
      await client.ping()
      const { limiter } = await started(t, storeOn(client))
      t.match(await limiter.health(), { store: 'up', latencyMs: Number, error: undefined })
      await server[fault]()
      t.match(await limiter.health(), { store: 'down', latencyMs: Number, error: Error })
      const late = await started(t, storeOn(connect(t, server)))
      t.has(await late.limiter.tryAcquire('api', 'a'), { allowed: true, degraded: true })
      await (fault === 'kill' ? server.restart() : server.thaw())
      await until(async () => (await limiter.health()).store === 'up')
      await late.reaches('up')
    })
  }

  for (const command of ['PUBLISH', 'SUBSCRIBE']) {
    tap.test(`without ${command} a waiter polls, with one warning (${name})`, async t => {
      const login = await userWith(`-${command}`)
      const [here, there] = await times(2, () => started(t, storeOn(connect(t, shared, login)), { policies: { queued } }))
      await there.limiter.acquire('queued', login.username)
      const waiter = here.limiter.acquire('queued', login.username)
      await until(() => here.lines.length > 0)
      await there.limiter.reset('queued', login.username)
      t.has(await waiter, { allowed: true, degraded: false })
      t.match(here.lines.map(({ msg }) => msg).join('\n'), new RegExp(`^.*Redis forbids ${command}.*$`))
    })
  }

  for (const [whose, makeUser] of Object.entries({ 'the manual': manualsUser, 'release 1389977': releasedUser })) {
    tap.test(`the ACL line of ${whose} allows all that the limiter does (${name})`, async t => {
      const server = await serverFor(t)
      await usesEveryFeature(t, server, connect(t, server, await makeUser(server)))
      t.same(await denied(server), [])
    })
  }
}

tap.test('the ACL line of release 1389977 allows all that the limiter does in cluster mode', async t => {
  const server = await startClusterOfOne()
  t.teardown(server.stop)
  const redisOptions = await releasedUser(server)
  await usesEveryFeature(t, server, closing(t, new Cluster([{ host: HOST, port: server.port }], { redisOptions })))
  t.same(await denied(server), [])
})

tap.test('decisions need neither MGET nor SCAN', async t => {
  const { limiter } = await started(t, storeOn(clientFor(t, shared, await userWith('-mget', '-scan')), PATIENT_TIMEOUT))
  t.equal(countAllowed(await times(20, index => limiter.tryAcquire('api', `batched${index % 2}`))), 10)
  t.equal(limiter.stats().api.storeErrors, 0)
  await t.rejects(limiter.list('api'), { message: /SCAN for list/ })
})

tap.test('a node-redis client in legacy mode stops start-up', async t => {
  const client = opened(t, createClient({ url: shared.url }))
  await t.rejects(started(t, storeOn(client.legacy())), { code, message: /legacy mode/ })
})

tap.test('a backend that breaks its contract stops start-up, and one that is away does not', async t => {
  await t.rejects(started(t, createStore({ update: async () => {} })), { code, message: /without calling change/ })
  for (const update of [() => Promise.reject(new Error('gone')), () => new Promise(() => {})]) {
    const { limiter } = await started(t, createStore({ update }, { timeout: 100 }))
    t.match(await limiter.health(), { store: 'down', error: { message: /gone|no answer/ } })
  }
})

tap.test('a wrong set-up stops start-up, also if the first connection takes longer than the timeout', async t => {
  const connected = sleep(300)
  await t.rejects(started(t, createStore({ update: () => connected }, { timeout: 50 })), { code })
})

tap.test('health() of the memory store and of a backend', async t => {
  const backend = mapBackend()
  const [memory, { limiter }] = [await started(t, new MemoryStore()), await started(t, createStore(backend, { timeout: PATIENT_TIMEOUT }))]
  t.match(await memory.limiter.health(), { store: 'up', latencyMs: Number, error: undefined })
  t.match(await limiter.health(), { store: 'up', latencyMs: Number, error: undefined })
  t.equal(backend.values.size, 0, 'it leaves nothing behind')
  backend.update = () => {}
  t.match(await limiter.health(), { store: 'misconfigured', error: { code } })
})

tap.test("a permission that is taken away later shows in Redis's words, without the key", async t => {
  const login = await userWith()
  const { limiter, lines, reaches } = await started(t, storeOn(clientFor(t, shared, login), PATIENT_TIMEOUT))
  await shared.command('ACL', 'SETUSER', login.username, '-get')
  t.has(await limiter.tryAcquire('api', 'private'), { allowed: true, degraded: true })
  await reaches('down')
  t.match(await limiter.health(), { store: 'misconfigured', error: { code } })
  t.match(lines.at(-1), { level: 50, msg: /set up wrongly.*GET: .*(can't run|no permissions)/ })
  t.notMatch(JSON.stringify(lines), 'private')
  await shared.command('ACL', 'SETUSER', login.username, '+get')
  await reaches('up')
  t.has(await limiter.peek('api', 'private'), { used: 1, degraded: false })
})

tap.test('a key of another type is logged, and is no outage', async t => {
  const { limiter, lines, changes } = await started(t, storeOn(clientFor(t, shared), PATIENT_TIMEOUT))
  await shared.command('LPUSH', 'fastify-limiter:v1:{list}:api:fixed-window', 'item')
  t.has(await times(2, index => limiter.tryAcquire('api', ['list', 'sound'][index])), [{ degraded: true }, { degraded: false }])
  t.match(lines, [{ level: 40, msg: /not a rate limit/ }])
  t.same(changes, [])
})

tap.test('a wrong set-up that is found later is logged each minute, until it is mended', async t => {
  const backend = mapBackend()
  const { update } = backend
  const { limiter, lines } = await started(t, createStore(backend, { timeout: PATIENT_TIMEOUT }))
  const time = fakeTime(t)
  backend.update = () => {}
  await limiter.tryAcquire('api', 'a')
  await time.advance(179_000)
  backend.update = update
  await time.advance(120_000)
  t.same(lines.map(({ level }) => level), [40, 50, 50, 50, 30])
})

tap.test('a node-redis client that never found Redis has nothing of ours to wait for when it closes', async t => {
  const client = opened(t, createClient({ socket: { host: HOST, port: await freePort() } }))
  const { limiter } = await started(t, storeOn(client))
  t.has(await limiter.tryAcquire('api', 'a'), { degraded: true })
  // A queued command would hold it for longer than this.
  t.ok(await Promise.race([client.close().then(() => true), new Promise(resolve => setImmediate(resolve, false))]))
})

tap.test('TLS', async t => {
  const [key, cert] = ['key.pem', 'cert.pem'].map(name => join(t.testdirName, name))
  t.testdir()
  const subject = ['-subj', '/CN=limiter-test', '-addext', `subjectAltName=IP:${HOST}`]
  execFileSync('openssl', ['req', '-x509', '-newkey', 'rsa:2048', '-nodes', '-keyout', key, '-out', cert, ...subject], { stdio: 'ignore' })
  const address = { host: HOST }
  async function config () {
    address.port = await freePort()
    return [`tls-port ${address.port}`, `tls-cert-file "${cert}"`, `tls-key-file "${key}"`, 'tls-auth-clients no']
  }
  const server = await serverFor(t, { config })
  const clients = {
    ioredis: (t, tls) => clientFor(t, address, { tls }),
    'node-redis': (t, tls) => opened(t, createClient({ socket: { ...address, tls: true, ...tls } }))
  }

  for (const [name, connect] of Object.entries(clients)) {
    await t.test(`counts, and wakes waiters (${name})`, async t => {
      const limiter = limiterFor(t, connect(t, { ca: readFileSync(cert) }), { queued })
      t.has(await limiter.acquire('queued', 'a'), { allowed: true, degraded: false })
      const waiter = limiter.acquire('queued', 'a')
      await until(() => subscribers(server, limiter.prefix))
      await limiterFor(t, clientFor(t, server), { queued }, { prefix: limiter.prefix }).reset('queued', 'a')
      t.has(await waiter, { allowed: true, degraded: false })
    })

    await t.test(`a certificate that the client does not trust stops start-up (${name})`, async t => {
      await t.rejects(started(t, storeOn(connect(t, {}))), { code, message: /self.signed certificate/ })
    })
  }
})
