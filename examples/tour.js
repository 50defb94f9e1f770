// `npm start`: a route for each algorithm, and two that protect a backend. With REDIS_URL set, it counts in Redis.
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

const slots = { algorithm: 'concurrency', keyGenerator: () => 'all', statusCode: 503 }
const protections = {
  fair: { ...slots, max: 2, queue: { max: 100, fairBy: request => request.query.tenant } },
  adaptive: { ...slots, max: 200, adaptive: true, queue: { max: 500 } }
}

/** Stands for a database with 20 connections, on which a query takes 50 ms. */
const connections = Array.from({ length: 20 }, () => Promise.resolve())
function query () {
  connections.push(connections.shift().then(() => sleep(50)))
  return connections.at(-1)
}

const app = Fastify({ logger: { level: 'warn' } })
if (REDIS_URL) await app.register(fastifyRedis, { url: REDIS_URL })
await app.register(limiter, { policies: { ...policies, ...protections }, store: REDIS_URL ? 'redis' : 'memory' })

for (const name of Object.keys(policies)) {
  app.get(`/${name}`, { config: { rateLimit: name } }, async request => {
    if (name === 'concurrency') await sleep(1000)
    return request.rateLimit[name]
  })
}

app.get('/fair', { config: { rateLimit: 'fair' } }, () => sleep(200, 'served\n'))
app.get('/adaptive', { config: { rateLimit: 'adaptive' } }, () => query().then(() => 'served\n'))
app.limiter.on('adapted', ({ limit }) => console.log(`/adaptive now runs ${limit} requests at once`))

const routes = Object.keys({ ...policies, ...protections })
app.get('/', async request => ({ routes: routes.map(name => `${request.protocol}://${request.host}/${name}`) }))

const url = await app.listen({ host: '127.0.0.1', port: Number(PORT) })
process.once('SIGINT', () => app.close())

const parallel = 'curl -Z --parallel-immediate --no-progress-meter -o /dev/null'
console.log(`Listening on ${url}, counting in ${REDIS_URL ? 'Redis' : 'memory'}.

One request, with its headers:
  curl -i ${url}/fixed-window

Five at once, with each one's status, seconds taken and Retry-After:`)
for (const name of Object.keys(policies)) {
  console.log(`  ${parallel} -w '%{http_code} %{time_total} %header{retry-after}\\n' '${url}/${name}?[1-5]'`)
}
console.log(`
Fair shares. One tenant sends 40 requests to two slots, and the other, who comes last, hardly waits:
  ${parallel} -w '%{time_total} %{url}\\n' '${url}/fair?tenant=noisy&n=[1-40]' -o /dev/null '${url}/fair?tenant=quiet'

A limit that finds itself. 100 clients flood a pool of 20, and the limit, which is printed here, settles a little above 20:
  ${parallel} --parallel-max 100 '${url}/adaptive?[1-5000]'`)
