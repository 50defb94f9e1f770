// A gateway that sells an LLM's tokens: `npm run example:gateway`. The limits are in gateway.js.
import { randomUUID } from 'node:crypto'
import fastifyRedis from '@fastify/redis'
import Fastify from 'fastify'
import { openAccounts } from './accounts.js'
import { openPostgres, openSqlite } from './database.js'
import { gateway } from './gateway.js'
import { startStandIn } from './stand-in.js'

const {
  REDIS_URL, // without it, each process keeps the limits of a minute in its own memory
  DATABASE_URL, // PostgreSQL. Without it, accounts and budgets are in SQLITE_FILE
  SQLITE_FILE = 'gateway.db',
  UPSTREAM_URL, // without it, a stand-in answers
  ADMIN_TOKEN = randomUUID(),
  PORT = '3000'
} = process.env

const app = Fastify({ logger: { level: 'warn' } })

// Ahead of the limiter, so that they close after it has sent its last charges.
const database = DATABASE_URL ? openPostgres(DATABASE_URL, app.log) : await openSqlite(SQLITE_FILE)
app.addHook('onClose', async () => { await database.close() })
if (REDIS_URL) {
  await app.register(fastifyRedis, { url: REDIS_URL })
  // The limiter logs an outage once. Without a listener, ioredis prints each attempt to reconnect.
  app.redis.on('error', err => app.log.debug({ err }))
}

await app.register(gateway, {
  accounts: await openAccounts(database),
  store: REDIS_URL ? 'redis' : 'memory',
  moneyStore: database.store,
  upstreamUrl: UPSTREAM_URL ?? await startStandIn(),
  adminToken: ADMIN_TOKEN,
  // In place of an email.
  sendWarning: async details => app.log.warn(details, 'An organisation has used 80% of its budget')
})

const url = await app.listen({ host: '127.0.0.1', port: Number(PORT) })
for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => app.close())

const customer = "-H 'authorization: Bearer acme-web-secret'"
const admin = `-H "authorization: Bearer ${process.env.ADMIN_TOKEN ? '$ADMIN_TOKEN' : ADMIN_TOKEN}"`
console.log(`Listening on ${url}. Money is in millionths of a dollar. The stand-in answers the prompt "busy" with 429.

  curl -iN ${url}/completions ${customer} --json '{"prompt":"Hello","maxTokens":50}'
  curl ${url}/usage ${customer}
  curl -X PUT ${url}/admin/acme/top-ups/payment-1 ${admin} --json '{"amount":5000000}'
  curl -X PUT ${url}/admin/acme/plan ${admin} --json '{"plan":"pro"}'`)
