// An API behind a proxy, with JWT users: `npm run example:api`. Every figure comes from the environment.
import { randomUUID } from 'node:crypto'
import { fileURLToPath } from 'node:url'
import jwt from '@fastify/jwt'
import fastifyRedis from '@fastify/redis'
import fastifyStatic from '@fastify/static'
import Fastify from 'fastify'
import limiter from 'fastify-limiter'

// The limiter takes these as text, and a wrong one stops start-up.
const {
  RATE_LIMIT_MODE = 'enforce', // or 'dry-run', or 'off'
  FLOOD_MAX = '300',
  FLOOD_WINDOW = '10 seconds',
  USER_MAX = '100',
  USER_WINDOW = '1 minute',
  LOGIN_MAX = '5',
  LOGIN_WINDOW = '15 minutes',
  LOGIN_LOCKOUT = '15 minutes',
  // Your proxy must overwrite or append to this header, and clients must not reach the app directly.
  CLIENT_IP_HEADER = 'x-forwarded-for',
  REDIS_URL, // without it, each process counts in its own memory
  JWT_SECRET = randomUUID(),
  PORT = '3000'
} = process.env

// In place of a database, which would hold hashes of the passwords.
const PASSWORDS = new Map([['ann@example.com', 'ann-password'], ['bob@example.com', 'bob-password']])
const emailOf = request => request.body.email.trim().toLowerCase()

const app = Fastify({ logger: { level: 'warn' } })
await app.register(jwt, { secret: JWT_SECRET, sign: { expiresIn: '1h' } })
if (REDIS_URL) {
  await app.register(fastifyRedis, { url: REDIS_URL })
  // The limiter logs an outage once. Without a listener, ioredis prints each attempt to reconnect.
  app.redis.on('error', err => app.log.debug({ err }))
}

await app.register(limiter, {
  mode: RATE_LIMIT_MODE,
  clientIp: CLIENT_IP_HEADER,
  store: REDIS_URL ? 'redis' : 'memory',
  always: 'flood',
  policies: {
    // By address and ahead of everything else, so it also covers bad tokens and unknown URLs.
    flood: { algorithm: 'token-bucket', max: FLOOD_MAX, timeWindow: FLOOD_WINDOW },
    // At 'preParsing' the token has been verified, and the body is not yet read.
    user: { max: USER_MAX, timeWindow: USER_WINDOW, hook: 'preParsing', keyGenerator: request => request.user.sub },
    // Each try is charged before its handler runs, so parallel guesses gain nothing. Anybody who knows an email can
    // lock its owner out. If that matters more than guesses from many places, put the address in the key too.
    login: {
      algorithm: 'sliding-log',
      max: LOGIN_MAX,
      timeWindow: LOGIN_WINDOW,
      hook: 'preHandler',
      keyGenerator: emailOf,
      countWhen: (_request, reply) => reply.statusCode === 401,
      block: { duration: LOGIN_LOCKOUT }
    }
  }
})

app.get('/health', { config: { rateLimit: false } }, async () => ({ status: 'ok' }))

// Another plugin's routes take no `config` of ours, so they get a scope without limits.
app.register(async scope => {
  scope.setRateLimit(false)
  await scope.register(fastifyStatic, { root: fileURLToPath(new URL('../docs', import.meta.url)), prefix: '/docs/' })
})

const credentials = {
  type: 'object',
  required: ['email', 'password'],
  properties: { email: { type: 'string' }, password: { type: 'string' } }
}
app.post('/login', { schema: { body: credentials }, config: { rateLimit: 'login' } }, async (request, reply) => {
  const email = emailOf(request)
  if (PASSWORDS.get(email) !== request.body.password) return reply.code(401).send({ message: 'Wrong email or password' })
  await request.rateLimit.reset('login')
  return { token: app.jwt.sign({ sub: email }) }
})

app.register(async scope => {
  scope.addHook('onRequest', request => request.jwtVerify())
  scope.setRateLimit('user')
  scope.get('/me', async request => ({ email: request.user.sub }))
}, { prefix: '/api' })

const url = await app.listen({ host: '127.0.0.1', port: Number(PORT) })
for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => app.close())

console.log(`Listening on ${url}

${app.printRateLimits()}

  TOKEN=$(curl -s ${url}/login --json '{"email":"ann@example.com","password":"ann-password"}' | cut -d'"' -f4)
  curl -i ${url}/api/me -H "authorization: Bearer $TOKEN"`)
