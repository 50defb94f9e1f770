// `npm start`: a route for each algorithm. With REDIS_URL set, it counts in Redis.
import { setTimeout as sleep } from 'node:timers/promises'
import fastifyRedis from '@fastify/redis'
import Fastify from 'fastify'
import limiter from 'fastify-limiter'

const { PORT = 3000, REDIS_URL } = process.env

const policies = {
  'fixed-window': { max: 3, timeWindow: '10 seconds' },
  'sliding-window': { algorithm: 'sliding-window', max: 3, timeWindow: '10 seconds', segments: 5 },
  'sliding-log': { algorithm: 'sliding-log', max: 3, timeWindow: '10 seconds' },
  'sliding-counter': { algorithm: 'sliding-counter', max: 3, timeWindow: '10 seconds' },
  'token-bucket': { algorithm: 'token-bucket', max: 3, refill: 1, timeWindow: '2 seconds' },
  'leaky-bucket': { algorithm: 'leaky-bucket', max: 2, timeWindow: '1 second', capacity: 3 },
  concurrency: { algorithm: 'concurrency', max: 2, queue: { max: 2 } },
  'calendar-window': { algorithm: 'calendar-window', max: 3, period: 'hour' }
}

const app = Fastify({ logger: { level: 'warn' } })
if (REDIS_URL) await app.register(fastifyRedis, { url: REDIS_URL })
await app.register(limiter, { policies, store: REDIS_URL ? 'redis' : 'memory' })

for (const name of Object.keys(policies)) {
  app.get(`/${name}`, { config: { rateLimit: name } }, async request => {
    if (name === 'concurrency') await sleep(1000)
    return request.rateLimit[name]
  })
}

app.get('/', async request => ({ routes: Object.keys(policies).map(name => `${request.protocol}://${request.host}/${name}`) }))

const url = await app.listen({ host: '127.0.0.1', port: Number(PORT) })
process.once('SIGINT', () => app.close())

console.log(`Listening on ${url}, counting in ${REDIS_URL ? 'Redis' : 'memory'}.

One request, with its headers:
  curl -i ${url}/fixed-window

Five at once, with each one's status, seconds taken and Retry-After:`)
for (const name of Object.keys(policies)) {
  console.log(`  curl -Z --parallel-immediate --no-progress-meter -o /dev/null -w '%{http_code} %{time_total} %header{retry-after}\\n' '${url}/${name}?[1-5]'`)
}
