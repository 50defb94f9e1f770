// `npm start`: a small API with made-up clients, and the dashboard over it. With REDIS_URL set, it counts in Redis.
import { setTimeout as sleep } from 'node:timers/promises'
import fastifyRedis from '@fastify/redis'
import Fastify from 'fastify'
import limiter from 'fastify-limiter'
import dashboard from 'fastify-limiter/dashboard'

const { PORT = 3000, REDIS_URL } = process.env

const app = Fastify({ logger: { level: 'warn' }, forceCloseConnections: true })
if (REDIS_URL) await app.register(fastifyRedis, { url: REDIS_URL })

const byCustomer = request => request.headers['x-customer']
await app.register(limiter, {
  store: REDIS_URL ? 'redis' : 'memory',
  overrides: true,
  policies: {
    // A dry run refuses nobody, and lets the dashboard show what each limit would do.
    api: { max: 30, timeWindow: '10 seconds', dryRun: true, keyGenerator: byCustomer },
    search: { algorithm: 'token-bucket', max: 10, refill: 1, timeWindow: '1 second', keyGenerator: byCustomer },
    reports: { algorithm: 'concurrency', max: 3, queue: { max: 20, fairBy: byCustomer }, keyGenerator: () => 'all' },
    monthly: {
      algorithm: 'calendar-window',
      period: 'month',
      max: (_request, customer) => customer === 'acme' ? 1_000_000 : 50_000,
      keyGenerator: byCustomer
    },
    login: { algorithm: 'sliding-log', max: 5, timeWindow: '1 minute', block: { duration: '15 minutes' } }
  }
})

// This app listens on loopback alone, and has no users. Yours would check who has signed in.
await app.register(dashboard, { prefix: '/limits', authorize: ({ hostname }) => ['127.0.0.1', 'localhost'].includes(hostname) })

app.get('/', (_request, reply) => reply.redirect('/limits'))
app.get('/items', { config: { rateLimit: ['api', 'monthly'] } }, async () => 'items\n')
app.get('/search', { config: { rateLimit: ['search', 'monthly'] } }, async () => 'results\n')
app.get('/report', { config: { rateLimit: 'reports' } }, () => sleep(600, 'report\n'))
app.post('/login', { config: { rateLimit: 'login' } }, async () => 'wrong password\n')

const url = await app.listen({ host: '127.0.0.1', port: Number(PORT) })

// Two hundred customers, of whom acme sends a fifth of all requests, and somebody who guesses passwords.
const someCustomer = () => Math.random() < 0.2 ? 'acme' : `customer-${Math.ceil(200 * Math.random() ** 1.5)}`
const somePath = (luck = Math.random()) => luck < 0.8 ? '/items' : luck < 0.97 ? '/search' : '/report'
const visit = () => app.inject({ url: somePath(), headers: { 'x-customer': someCustomer() } })
const guess = () => app.inject({ method: 'POST', url: '/login', remoteAddress: '203.0.113.7' })

for (let tries = 0; tries < 6; tries++) await guess()
const timers = [setInterval(visit, 10), setInterval(guess, 2000)]
process.once('SIGINT', () => {
  timers.forEach(clearInterval)
  app.close()
})

console.log(`The dashboard is at ${url}/limits, counting in ${REDIS_URL ? 'Redis' : 'memory'}.

  Clients: look up acme, the heavy client, or 203.0.113.7, which is locked out.
  Limits: move the slider to choose a limit for 'api', and enforce it.

Be a client yourself, and see the headers:
  curl -i -H 'x-customer: me' ${url}/search`)
