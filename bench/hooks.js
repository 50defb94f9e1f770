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

/** For any limiter of rate-limiter-flexible, which rejects with its result when it refuses. */
export const flexibleHook = (flexible, max, keyOf) => (request, reply, done) => {
  function settle (result) {
    if (result instanceof Error) return done(result)
    const seconds = Math.ceil(result.msBeforeNext / 1000)
    if (result.consumedPoints > max) return refuse(reply, max, seconds)
    setHeaders(reply, max, max - result.consumedPoints, seconds)
    done()
  }
  flexible.consume(keyOf(request)).then(settle, settle)
}
