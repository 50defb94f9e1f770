import { createHash } from 'node:crypto'
import { createStore, MemoryStore, RedisStore } from 'fastify-limiter'
import { Redis } from 'ioredis'
import { fakeTime, turns } from './fake-time.js'
import { startRedis } from './redis-server.js'

/** A busy test machine must not look like an outage. */
export const PATIENT_TIMEOUT = '30 seconds'

/** With a share that is set, a store sends no heartbeat. One every 3 s of real time would disturb a count of calls or timers. */
export const NO_HEARTBEAT = { fallbackShare: 1 }

const ignore = () => {}
const hasImmediates = () => process.getActiveResourcesInfo().includes('Immediate')
const sha1 = text => createHash('sha1').update(text).digest('hex')

/** Put ahead of a script, it takes the time from the last two arguments, and counts a relative expiry from that time. */
const STEERED_REDIS = `
local real, seconds, microseconds = redis, ARGV[#ARGV - 1], ARGV[#ARGV]
local redis = setmetatable({}, { __index = real })
function redis.call (command, ...)
  if command == 'TIME' then return { seconds, microseconds } end
  local key, value, option, lifetimeMs = ...
  if command ~= 'SET' or option ~= 'PX' then return real.call(command, ...) end
  real.call('SET', key, value, 'PX', lifetimeMs)
  return real.call('PEXPIREAT', key, string.format('%d', seconds * 1000 + microseconds / 1000 + lifetimeMs))
end
`

/**
 * Makes the real script on a real server read this process's `Date.now()` in place of TIME, so that fake
 * timers steer it. `settle` resolves once no call is under way.
 */
export async function steerClock (client) {
  // `settle` cannot see a call that waits for the connection, so fake time would run ahead of it.
  await client.ping()
  const shas = new Map()
  const subscribers = []
  const held = []
  let [started, answered, ended] = [0, 0, 0]
  // Replies are handed over together, once the turn's last call has one. So the server's speed changes no order.
  const tracked = reply => new Promise(resolve => {
    started++
    held.push(() => resolve(reply))
    reply.catch(ignore).then(() => turns(1)).then(() => {
      if (++answered < started) return
      ended = answered
      for (const handOver of held.splice(0)) handOver()
    })
  })
  /** A subscriber's answer comes after all that has been announced to it. */
  const announced = () => Promise.allSettled(subscribers.map(each => /^(connect|ready)/.test(each.status) && each.ping()))
  const clock = () => [Math.floor(Date.now() / 1000), Date.now() % 1000 * 1000]

  return {
    client: Object.assign(Object.create(client), {
      duplicate (...args) {
        subscribers.push(client.duplicate(...args))
        return subscribers.at(-1)
      },
      evalsha (sha, keyCount, rest) {
        return tracked(client.evalsha(shas.get(sha) ?? '0'.repeat(40), keyCount, ...rest, ...clock()))
      },
      eval (script, keyCount, rest) {
        const steered = STEERED_REDIS + script
        shas.set(sha1(script), sha1(steered))
        return tracked(client.eval(steered, keyCount, ...rest, ...clock()))
      }
    }),
    async settle () {
      // A call can start and end between two looks, and then lead to another.
      // One that an announcement or a real timer has caused in the last turn is not sent until that turn's end.
      for (let quiet = 0; quiet < 4 || (quiet < 8 && hasImmediates());) {
        const endedBefore = ended
        await Promise.all([turns(1), quiet % 2 === 1 && announced()])
        quiet = started === endedBefore ? quiet + 1 : 0
      }
    }
  }
}

/** The smallest correct backend. `values` is its data. */
export function mapBackend (values = new Map()) {
  return {
    values,
    keys: prefix => [...values.keys()].filter(key => key.startsWith(prefix)),
    async update (keys, change) {
      for (const { key, value } of change(keys.map(key => values.get(key)))) {
        if (value === null) values.delete(key)
        else values.set(key, value)
      }
    }
  }
}

/**
 * Starts a Redis for the test file, and gives `test(name, body)`, which runs `body(t, { kind, time, store, newStore })`
 * under fake time on each kind of store. `store` is empty, and `newStore()` gives another empty one.
 */
export async function onEveryStore (tap, kinds = ['memory', 'redis', 'backend']) {
  const server = await startRedis()
  const client = new Redis(server.url)
  const steered = await steerClock(client)
  let prefixes = 0
  tap.teardown(async () => {
    client.disconnect()
    await server.stop()
  })

  const makers = {
    memory: () => new MemoryStore(),
    redis: () => new RedisStore({ client: steered.client, prefix: `test${prefixes++}:`, timeout: PATIENT_TIMEOUT }),
    backend: () => createStore(mapBackend(), { timeout: PATIENT_TIMEOUT })
  }
  return function test (name, body) {
    for (const kind of kinds) {
      tap.test(`${name} (${kind})`, async t => {
        await body(t, { kind, time: fakeTime(t, { settle: steered.settle }), store: makers[kind](), newStore: makers[kind] })
      })
    }
  }
}
