// The contenders that are no plugin. Each is a callback hook, which Fastify runs faster than an async one.

export function setHeaders (reply, max, remaining, resetSeconds) {
  reply.header('x-ratelimit-limit', max)
  reply.header('x-ratelimit-remaining', remaining)
  reply.header('x-ratelimit-reset', resetSeconds)
}

/** As text, which spares the serializer. */
export function refuse (reply, max, seconds) {
  setHeaders(reply, max, 0, seconds)
  reply.code(429).header('retry-after', seconds).header('content-type', 'application/json; charset=utf-8')
    .send(`{"statusCode":429,"error":"Too Many Requests","message":"Rate limit exceeded, retry in ${seconds} seconds"}`)
}

function answer (reply, done, max, used, resetMs) {
  const seconds = Math.ceil(resetMs / 1000)
  if (used > max) return refuse(reply, max, seconds)
  setHeaders(reply, max, max - used, seconds)
  done()
}

/** For any limiter of rate-limiter-flexible, which rejects with its result when it refuses. */
export const flexibleHook = (flexible, max, keyOf) => (request, reply, done) => {
  const settle = result => result instanceof Error ? done(result) : answer(reply, done, max, result.consumedPoints, result.msBeforeNext)
  flexible.consume(keyOf(request)).then(settle, settle)
}

/** It never forgets a key, and takes addresses as they come. */
export function mapHook (max, windowMs, keyOf) {
  const windows = new Map()
  return (request, reply, done) => {
    const [key, now] = [keyOf(request), Date.now()]
    let window = windows.get(key)
    if (window === undefined || window.endsAt <= now) windows.set(key, window = { used: 0, endsAt: now + windowMs })
    answer(reply, done, max, ++window.used, window.endsAt - now)
  }
}

const INCREMENT_ALL = `
local reply = {}
for i, key in ipairs(KEYS) do
  local used = redis.call('INCR', key)
  if used == 1 then redis.call('PEXPIRE', key, ARGV[1]) end
  reply[2 * i - 1], reply[2 * i] = used, redis.call('PTTL', key)
end
return reply`

/** Sends the keys of one turn of the event loop to one script. It has no timeout, and no answer to an outage. */
export async function batchingHook (redis, max, windowMs, keyOf) {
  const sha = await redis.script('LOAD', INCREMENT_ALL)
  let waiting = []

  function flush () {
    const batch = waiting
    waiting = []
    redis.evalsha(sha, batch.length, batch.map(({ key }) => key), windowMs).then(
      counts => batch.forEach(({ reply, done }, index) => answer(reply, done, max, counts[2 * index], counts[2 * index + 1])),
      error => batch.forEach(({ done }) => done(error))
    )
  }

  return (request, reply, done) => {
    if (waiting.push({ key: keyOf(request), reply, done }) === 1) setImmediate(flush)
  }
}
