// The restrictions that hosted services and other servers document, imitated on a real Redis. None of them is run here.
import { createHash } from 'node:crypto'
import { once } from 'node:events'
import { connect, createServer } from 'node:net'
import { setTimeout as sleep } from 'node:timers/promises'
import { RedisStore } from 'fastify-limiter'
import { Cluster } from 'ioredis'
import { createClient, createClientPool, createCluster } from 'redis'
import tap from 'tap'
import { clientFor, closing, ignore, limiterFor, newPrefix, OUTAGE_TIMEOUT_MS, serverFor, started } from '../../helpers/redis-apps.js'
import { usesEveryFeature } from '../../helpers/redis-features.js'
import { HOST, startClusterOfOne, until } from '../../helpers/redis-server.js'
import { PATIENT_TIMEOUT as timeout } from '../../helpers/stores.js'

const code = 'FST_LIMITER_STORE_MISCONFIGURED'
const sha1 = text => createHash('sha1').update(text).digest('hex')
const shared = await serverFor(tap)
const storeOn = client => new RedisStore({ client, prefix: newPrefix(), timeout })

/** Puts `prelude` ahead of each script that the ioredis client sends. */
function withPrelude (client, prelude) {
  const shas = new Map()
  const [evaluate, evalsha] = [client.eval.bind(client), client.evalsha.bind(client)]
  return Object.assign(client, {
    evalsha: (sha, ...rest) => evalsha(shas.get(sha) ?? '0'.repeat(40), ...rest),
    eval (script, ...rest) {
      shas.set(sha1(script), sha1(`${prelude}\n${script}`))
      return evaluate(`${prelude}\n${script}`, ...rest)
    }
  })
}

/** `rule` is Lua that sees a script's `command` and its `args`, and returns the error with which to refuse it. */
const refusing = rule => `
local real = redis
local function refusal (command, ...)
  local args = { ... }
  ${rule}
end
local redis = setmetatable({}, { __index = real })
function redis.pcall (...) local err = refusal(...) return err and { err = err } or real.pcall(...) end
function redis.call (...) local err = refusal(...) if err then error(err, 0) end return real.call(...) end`

const forbidding = (command, words = 'ERR This Redis command is not allowed from script') =>
  refusing(`if command == '${command}' then return '${words}' end`)

/** It knows only what is listed, so a script that needs more fails here until someone has checked that against 6.0. */
const REDIS_6_0 = refusing(`
  local known = { TIME = 0, GET = 1, GETRANGE = 3, SETRANGE = 3, PEXPIREAT = 2, DEL = 999, MGET = 999, SCAN = 5, PUBLISH = 2, SET = 5 }
  if not known[command] then return 'ERR Unknown Redis command called from Lua script' end
  if #args > known[command] then return 'ERR wrong number of arguments' end
  local setOptions = { NX = true, XX = true, EX = true, PX = true, KEEPTTL = true }
  for i = 3, command == 'SET' and #args or 0 do
    if not (setOptions[args[i]] or tonumber(args[i])) then return 'ERR syntax error' end
  end`)

/** ElastiCache Serverless wants a key, and takes 3,999 arguments. Dragonfly, Redis Cloud and Upstash want every key declared. */
const DECLARED_KEYS = `
if #KEYS == 0 then return { err = 'ERR Lua scripts without any input keys are not supported.' } end
if 3 + #KEYS + #ARGV > 3999 then return { err = 'ERR too many arguments' } end
${refusing(`
  local declared, keyCount = {}, ({ TIME = 0, SCAN = 0, PUBLISH = 0, MGET = #args, DEL = #args })[command] or 1
  for _, key in ipairs(KEYS) do declared[key] = true end
  for i = 1, keyCount do if not declared[args[i]] then return 'ERR script tried accessing undeclared key' end end`)}`

/** Dragonfly and Garnet run Lua 5.4, where '%d' takes no fraction. */
const WHOLE_NUMBERS = `
local realString = string
local string = setmetatable({}, { __index = realString })
function string.format (pattern, ...)
  local values, at = { ... }, 0
  for kind in realString.gmatch(pattern, '%%[%d.]*(%a)') do
    at = at + 1
    if kind == 'd' and values[at] % 1 ~= 0 then error('number has no integer representation') end
  end
  return realString.format(pattern, ...)
end`

for (const [name, prelude] of Object.entries({ 'Redis 6.0': REDIS_6_0, 'declared keys': DECLARED_KEYS, "Lua 5.4's format": WHOLE_NUMBERS })) {
  tap.test(`every feature works within ${name}`, async t => {
    const server = await serverFor(t)
    await usesEveryFeature(t, server, withPrelude(clientFor(t, server), prelude))
  })
}

tap.test('the imitation of Redis 6.0 refuses what that lacks', async t => {
  const client = withPrelude(clientFor(t, shared), REDIS_6_0)
  await t.rejects(client.eval("return redis.call('SET', KEYS[1], 'a', 'PXAT', '1')", 1, 'key'), /syntax error/)
  await t.rejects(client.eval("return redis.call('GETDEL', KEYS[1])", 1, 'key'), /Unknown Redis command/)
})

tap.test('every feature works where one address has all hash slots', async t => {
  const server = await startClusterOfOne()
  t.teardown(server.stop)
  await t.test('with a plain client, as on Redis Cloud and Azure Managed Redis', t => usesEveryFeature(t, server, clientFor(t, server)))
  await server.command('FLUSHALL')
  await t.test('with a Cluster client, as on ElastiCache Serverless', t =>
    usesEveryFeature(t, server, withPrelude(closing(t, new Cluster([{ host: HOST, port: server.port }])), DECLARED_KEYS)))
})

tap.test('every feature works without the commands that services keep for themselves', async t => {
  const server = await serverFor(t, { config: ['CONFIG', 'DEBUG', 'KEYS', 'SCRIPT', 'ACL', 'CLUSTER', 'CLIENT'].map(name => `rename-command ${name} ""`) })
  await usesEveryFeature(t, server, clientFor(t, server))
})

const CANNOT_DECIDE = {
  'no struct': ['local struct', /struct and cjson/],
  'no cjson': ['local cjson', /struct and cjson/],
  'a global that the sandbox hides': ['local struct = missing_struct', /struct and cjson/],
  "a function that only the script's general path needs": ['local pcall', /struct and cjson/],
  'no TIME in scripts': [forbidding('TIME'), /TIME: .*not allowed from script.*needs scripts/],
  'the SET of Redis 5': [refusing("if args[3] == 'KEEPTTL' then return 'ERR syntax error' end"), /Redis 6.0 or later/],
  'scripts that are off, as on Garnet': ["do return { err = 'ERR This instance has Lua scripting support disabled' } end", /needs scripts/]
}

for (const [name, [prelude, message]] of Object.entries(CANNOT_DECIDE)) {
  tap.test(`a server that cannot decide is misconfigured: ${name}`, async t => {
    await t.rejects(started(t, storeOn(withPrelude(clientFor(t, shared), prelude))), { code, message })
    const limiter = limiterFor(t, withPrelude(clientFor(t, shared), prelude), { api: { max: 5, timeWindow: '1 hour' } })
    t.match(await limiter.health(), { store: 'misconfigured', error: { code, message } })
  })
}

tap.test("a passing error in Redis 6's words is an outage, and stops no start-up", async t => {
  const words = 'ERR Error running script: @user_script:1: -OOM command not allowed when used memory > maxmemory.'
  const { limiter } = await started(t, storeOn(withPrelude(clientFor(t, shared), forbidding('SET', words))))
  t.match(await limiter.health(), { store: 'down', error: { message: /OOM/ } })
})

tap.test('without SCAN in scripts, list and resetAll reject and say why', async t => {
  const { limiter } = await started(t, storeOn(withPrelude(clientFor(t, shared), forbidding('SCAN'))))
  t.has(await limiter.tryAcquire('api', 'a'), { allowed: true, degraded: false })
  for (const method of ['list', 'resetAll']) await t.rejects(limiter[method]('api'), { message: /not allowed from script.*SCAN for list and resetAll/ })
})

tap.test('without PUBLISH in scripts, a waiter polls, with one warning', async t => {
  const [client, prefix] = [withPrelude(clientFor(t, shared), forbidding('PUBLISH')), newPrefix()]
  const start = () => started(t, new RedisStore({ client, prefix, timeout }), { policies: { queued: { max: 1, timeWindow: '1 hour', queue: { max: 1 } } } })
  const [here, there] = [await start(), await start()]
  await there.limiter.acquire('queued', 'a')
  const waiter = here.limiter.acquire('queued', 'a')
  await until(() => here.lines.length > 0)
  await there.limiter.reset('queued', 'a')
  t.has(await waiter, { allowed: true, degraded: false })
  t.match(here.lines.map(({ msg }) => msg).join('\n'), /^.*Redis forbids PUBLISH.*$/)
})

tap.test('a failover that only moves the host name', async t => {
  const [first, second] = [await serverFor(t), await serverFor(t)]
  // It stands for the name: open connections stay where they are, and new ones go to the master.
  let master = first
  const name = createServer(socket => {
    const upstream = connect(master.port, HOST).on('error', ignore)
    socket.on('error', ignore).on('close', () => upstream.destroy()).pipe(upstream).pipe(socket)
  }).listen(0, HOST).unref()
  await once(name, 'listening')
  const address = { host: HOST, port: name.address().port }
  const reconnectOnError = error => error.message.includes('READONLY')
  const stuck = await started(t, storeOn(clientFor(t, address)))
  const following = await started(t, storeOn(clientFor(t, address, { reconnectOnError })))
  const unused = clientFor(t, address, { reconnectOnError })
  for (const { limiter } of [stuck, following]) t.has(await limiter.health(), { store: 'up' })
  await unused.ping()
  // ioredis adds a listener for each command that READONLY fails.
  unused.stream.setMaxListeners(0)

  await first.command('REPLICAOF', HOST, second.port)
  master = second
  t.has(await stuck.limiter.tryAcquire('api', 'private'), { degraded: true })
  await stuck.reaches('down')
  t.match(stuck.lines.find(({ level }) => level === 50), { err: { message: /READONLY.*reconnectOnError/ } })
  t.match(await stuck.limiter.health(), { store: 'down', error: { message: /reconnectOnError/ } })
  t.notMatch(JSON.stringify(stuck.lines), 'private')

  t.ok(await until(async () => !(await following.limiter.tryAcquire('api', performance.now())).degraded), 'that option ends it')
  const late = limiterFor(t, unused, { api: { max: 5, timeWindow: '1 hour' } })
  t.ok(await until(async () => (await late.health()).store === 'up'), 'also for a limiter whose first call meets the replica')
})

tap.test("node-redis's keyPrefix leaves the keys where 1389977 put them, with one warning where it is ignored", async t => {
  const cluster = await startClusterOfOne()
  t.teardown(cluster.stop)
  const [keyPrefix, rootNodes] = ['app:', [{ url: cluster.url }]]
  for (const [server, client, applied] of [
    [shared, createClient({ url: shared.url, keyPrefix }), keyPrefix],
    [shared, createClientPool({ url: shared.url, keyPrefix }), keyPrefix],
    [cluster, createCluster({ rootNodes, keyPrefix }), keyPrefix],
    [cluster, createCluster({ rootNodes, defaults: { keyPrefix } }), '']
  ]) {
    const prefix = newPrefix()
    await client.on('error', ignore).connect()
    t.teardown(() => client.destroy())
    const { limiter, lines } = await started(t, new RedisStore({ client, prefix, timeout }))
    await limiter.tryAcquire('api', 'a')
    t.same(await server.command('KEYS', `*${prefix}*:api:*`), [`${applied}${prefix}v1:{a}:api:fixed-window`])
    t.has(await limiter.list('api'), [{ key: 'a' }])
    t.match(lines.map(({ msg }) => msg).join('\n'), applied ? /^$/ : /^.*ignores a keyPrefix.*RedisStore\(\{ client, prefix \}\).*$/)
  }
})

tap.test("the check for a proxy does not use up the first call's timeout on a far server", async t => {
  const farClient = () => {
    const client = clientFor(t, shared)
    for (const method of ['eval', 'evalsha']) {
      const send = client[method].bind(client)
      client[method] = (...args) => sleep(0.6 * OUTAGE_TIMEOUT_MS).then(() => send(...args))
    }
    return client
  }
  const policies = { api: { max: 5, timeWindow: '1 hour' } }
  await limiterFor(t, clientFor(t, shared), policies).health()
  const [asking, probing] = [farClient(), farClient()].map(client => limiterFor(t, client, policies, { timeout: OUTAGE_TIMEOUT_MS }))
  t.has(await Promise.all([asking.tryAcquire('api', 'a'), probing.health()]), [{ degraded: false }, { store: 'up' }])
})
