import { createLimiter } from 'fastify-limiter'

/** A limiter with these policies, closed when the test ends. */
export function limiterFor (t, store, policies, options) {
  const limiter = createLimiter({ policies, store, ...options })
  t.teardown(() => limiter.close())
  return limiter
}

/** A result in a word and a number: 'ok 2' has 2 remaining, and 'limit 500' may retry in 500 ms. */
export function brief ({ allowed, remaining, reason, retryAfterMs }) {
  return allowed ? `ok ${remaining}` : `${reason} ${retryAfterMs ?? '-'}`
}

/** Plays rows of `[milliseconds since the start, answer, cost = 1]` on one key. A function in place of the answer is called. */
export async function playTimeline (t, { store, time }, policy, rows) {
  const limiter = limiterFor(t, store, { tested: policy })
  const start = Date.now()
  const played = []
  for (const [at, expected, ...cost] of rows) {
    time.set(start + at)
    if (typeof expected === 'function') await expected(limiter)
    else played.push([at, brief(await limiter.tryAcquire('tested', 'key', { cost: cost[0] })), ...cost])
  }
  t.strictSame(played, rows.filter(([, expected]) => typeof expected !== 'function'))
}

/**
 * Starts calls that may wait. `log` gains 'name at 250' for one that is admitted then, 'name queue-full at 0'
 * for one that is refused, and 'name aborted at 10'.
 */
export function callers (limiter, time) {
  const log = []
  const calls = {}
  return {
    log,
    calls,
    async start (name, policies, { key = 'key', ...options } = {}) {
      const controller = new AbortController()
      const call = calls[name] = {
        abort () {
          controller.abort()
          return time.settle()
        },
        release: () => call.result.release().then(() => time.settle())
      }
      limiter.acquire(policies, key, { ...options, signal: controller.signal }).then(result => {
        call.result = result
        return result.allowed ? name : `${name} ${result.reason}`
      }, error => error === controller.signal.reason ? `${name} aborted` : `${name} ${error}`)
        .then(what => log.push(`${what} at ${time.elapsed()}`))
      await time.settle()
    }
  }
}

/** What waiters have left behind, of which there should be nothing once all have had their answer. */
export function leftovers (limiter, { kind, time }) {
  const gauges = Object.entries(limiter.stats()).filter(([, { waiting, inFlight }]) => waiting !== 0 || inFlight !== 0)
  // A Redis client has timers of its own.
  return [...gauges, ...kind !== 'redis' && time.pending() > 0 ? ['a timer'] : []]
}
