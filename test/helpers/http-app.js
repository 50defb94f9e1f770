import Fastify from 'fastify'
import limiter from 'fastify-limiter'

export const ok = async () => 'ok'
export const limit = rateLimit => ({ config: { rateLimit } })
export const perMinute = (max, fields) => ({ max, timeWindow: '1 minute', ...fields })
export const byUser = request => request.headers.user
export const asUser = (user, url = '/') => ({ url, headers: { user } })
export const times = (count, value) => Array(count).fill(value)

/** A policy of each algorithm that has a time to wait for, all admitting one request and refusing the next. */
export const ONE_A_MINUTE = [
  perMinute(1, { algorithm: 'fixed-window' }),
  perMinute(1, { algorithm: 'sliding-window' }),
  perMinute(1, { algorithm: 'sliding-log' }),
  perMinute(1, { algorithm: 'sliding-counter' }),
  perMinute(1, { algorithm: 'token-bucket' }),
  perMinute(1, { algorithm: 'leaky-bucket', capacity: 0 }),
  { algorithm: 'calendar-window', max: 1, period: 'hour' }
]

/** Fastify without the plugin, closed when the test ends. */
export function bareApp (t, options) {
  const app = Fastify(options)
  t.teardown(() => app.close())
  return app
}

export async function limitedApp (t, options, fastifyOptions) {
  const app = bareApp(t, fastifyOptions)
  await app.register(limiter, options)
  return app
}

/** Injects the requests one after another. */
export async function responses (app, requests) {
  const answers = []
  for (const request of requests) answers.push(await app.inject(request))
  return answers
}

export const statuses = async (app, requests) => (await responses(app, requests)).map(({ statusCode }) => statusCode)

export const limitHeaders = ({ headers }) => Object.fromEntries(Object.entries(headers).filter(([name]) => /ratelimit|retry-after/.test(name)))

/** `logger` is Fastify's option, and `lines` what has been logged. */
export function capturedLog (level = 'warn') {
  const lines = []
  return { lines, logger: { level, stream: { write: line => lines.push(JSON.parse(line)) } } }
}
