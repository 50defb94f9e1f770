import { setImmediate as nextTurn } from 'node:timers/promises'
import { createLimiter, MemoryStore } from 'fastify-limiter'
import { ipv4 } from '../addresses.js'

const KEYS = 1_000_000
const LISTED = 100

const limiter = createLimiter({ policies: { api: { max: 1000, timeWindow: '1 hour' } }, store: new MemoryStore({ maxKeys: KEYS }) })

export async function fill () {
  for (let index = 0; index < KEYS; index++) await limiter.tryAcquire('api', ipv4(index), { cost: 1 + index % 997 })
  // Or the filling's garbage would be collected during the listing.
  globalThis.gc()
}

export async function timeList () {
  const start = performance.now()
  const listing = limiter.list('api', { limit: LISTED })
  let longestHoldMs = 0
  let lastTurn = start
  let listed
  listing.then(entries => { listed = entries })
  for (;;) {
    await nextTurn()
    const now = performance.now()
    longestHoldMs = Math.max(longestHoldMs, now - lastTurn)
    lastTurn = now
    if (listed) break
  }
  if (listed.length !== LISTED) throw new Error(`${listed.length} keys were listed`)
  return { longestHoldMs, wholeMs: lastTurn - start }
}
