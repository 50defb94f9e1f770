// A process holds leases on Redis, with the default timeout, and serves other requests meanwhile.
import { setTimeout as sleep } from 'node:timers/promises'
import { createLimiter } from 'fastify-limiter'
import { quantile } from '../statistics.js'
import { redisStore, storeWithoutFallback } from '../stores.js'

const LEASE_MS = 3000
/** Longer than a lease, so that one which was not renewed is gone by the end. */
const WATCH_MS = 4000
const REQUEST_GAP_MS = 2
const STEP = 250

const policies = {
  held: { algorithm: 'concurrency', max: 10_000, leaseTime: LEASE_MS },
  other: { max: 100_000, timeWindow: '1 hour' }
}

async function mapInSteps (count, action) {
  const results = []
  while (results.length < count) {
    results.push(...await Promise.all(Array.from({ length: Math.min(STEP, count - results.length) }, (_, index) => action(results.length + index))))
  }
  return results
}

/** Each is timed from when it was due, so that a blocked event loop counts too. */
async function timeOtherRequests (limiter) {
  const start = performance.now()
  const latencies = []
  for (let due = start; due < start + WATCH_MS; due += REQUEST_GAP_MS) {
    while (performance.now() < due) await sleep(1)
    latencies.push(limiter.tryAcquire('other', `client-${latencies.length % 100}`).then(() => performance.now() - due))
  }
  return Promise.all(latencies)
}

export async function holdLeases ({ redisUrl, leases, keys }) {
  const limiter = createLimiter({ policies, store: await redisStore(redisUrl) })
  const witness = createLimiter({ policies, ...await storeWithoutFallback({ redisUrl }) })
  let outages = 0
  limiter.on('storeDown', () => outages++)
  await mapInSteps(5000, index => limiter.tryAcquire('other', `client-${index % 100}`))

  const held = await mapInSteps(leases, index => limiter.acquire('held', `holder-${index % keys}`))
  const latencies = await timeOtherRequests(limiter)
  const outagesWhileWatched = outages
  const known = await mapInSteps(keys, index => witness.peek('held', `holder-${index}`))
  return {
    p99Ms: quantile(latencies, 0.99),
    longestMs: Math.max(...latencies),
    outages: outagesWhileWatched,
    lostSlots: held.length - known.reduce((sum, { max, remaining }) => sum + max - remaining, 0)
  }
}
