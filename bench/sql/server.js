// One contender behind a port. Each finds a key, counts it and sets three headers.
import Fastify from 'fastify'
import limiter from 'fastify-limiter'
import pg from 'pg'
import { RateLimiterPostgres } from 'rate-limiter-flexible'
import { connect, hasNodeSqlite } from '../../test/sql/helpers/databases.js'
import { flexibleHook } from '../hooks.js'
import { scatter, WINDOW_MS } from './rows.js'

const MAX = 1_000_000_000

function storeAt (place) {
  if (place === undefined) return 'memory'
  const { store, database } = connect({ ...place, ownHandle: !hasNodeSqlite })
  // What the store sets on a file that it opens itself.
  database?.exec('PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL')
  return store
}

function flexibleAt ({ connection }) {
  return new Promise((resolve, reject) => {
    const options = { storeClient: new pg.Pool(connection), storeType: 'pool', points: MAX, duration: WINDOW_MS / 1000 }
    const flexible = new RateLimiterPostgres(options, error => error ? reject(error) : resolve(flexible))
  })
}

export async function listen ({ place, flexible = false, scattered = false }) {
  const app = Fastify()
  const keyGenerator = scattered ? request => scatter(request.headers['x-client']) : request => request.headers['x-client']
  if (flexible) {
    app.addHook('onRequest', flexibleHook(await flexibleAt(place), MAX, keyGenerator))
  } else {
    const policies = { api: { max: MAX, timeWindow: WINDOW_MS } }
    // A stall must show as a failed round, never as the speed of the fallback.
    await app.register(limiter, { policies, defaultPolicy: 'api', keyGenerator, store: storeAt(place), onStoreError: 'reject' })
  }
  app.get('/', (request, reply) => { reply.send({ hello: 'world' }) })
  return { url: await app.listen({ host: '127.0.0.1', port: 0 }), pid: process.pid }
}

export function cpuMicroseconds () {
  const { user, system } = process.cpuUsage()
  return user + system
}
