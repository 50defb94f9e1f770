// The limits are low, so that even one process's share of the load runs into them.
const SECOND = 1000
const queue = (order = 'oldest-first') => ({ max: 4, order, maxWait: SECOND })

export const STORE_TIMEOUT_MS = 500
export const APPS = 3
export const FALLBACK_SHARE = 1 / APPS
export const shareOf = amount => Math.ceil(amount / APPS)
/** That of the costliest request. */
export const MAX_COST = 2
export const LEASE_MS = 2 * SECOND
export const CLIENTS = ['busy', 'quiet']

export const POLICIES = {
  fixed: { algorithm: 'fixed-window', max: 4, timeWindow: SECOND },
  window: { algorithm: 'sliding-window', max: 4, timeWindow: SECOND, segments: 10, queue: queue('newest-first') },
  log: { algorithm: 'sliding-log', max: 4, timeWindow: SECOND },
  counter: { algorithm: 'sliding-counter', max: 4, timeWindow: SECOND },
  bucket: { algorithm: 'token-bucket', max: 6, refill: 4, timeWindow: SECOND, queue: queue() },
  paced: { algorithm: 'leaky-bucket', max: 5, timeWindow: SECOND, capacity: 4 },
  hourly: { algorithm: 'calendar-window', max: 20, period: 'hour' },
  strict: { algorithm: 'sliding-log', max: 4, timeWindow: SECOND, onStoreError: 'reject' },
  lenient: { algorithm: 'token-bucket', max: 4, refill: 4, timeWindow: SECOND, onStoreError: 'allow' },
  login: { algorithm: 'fixed-window', max: 3, timeWindow: SECOND, block: { duration: SECOND, after: 3 }, countWhen: (_, reply) => reply.statusCode === 401 },
  slots: { algorithm: 'concurrency', max: 2, leaseTime: LEASE_MS, queue: queue() },
  // Expiry would hide a leaked slot, so these last. Each process has its own key, as a killed one rightly leaves some.
  lasting: { algorithm: 'concurrency', max: 1, leaseTime: 3600 * SECOND, queue: queue('newest-first'), keyGenerator: () => process.pid }
}

export const LEDGER_MAX = 60
const lasting = { max: LEDGER_MAX, timeWindow: '300 days' }

/** Time gives nothing back to these during a soak. ledger.js spends from them. */
export const LEDGERS = {
  'fixed-ledger': { algorithm: 'fixed-window', ...lasting },
  'window-ledger': { algorithm: 'sliding-window', ...lasting },
  'log-ledger': { algorithm: 'sliding-log', ...lasting },
  'counter-ledger': { algorithm: 'sliding-counter', ...lasting },
  'bucket-ledger': { algorithm: 'token-bucket', refill: 1, ...lasting }
}

/** Each route's policies: every policy alone, and some together. */
export const ROUTES = [
  ...Object.keys(POLICIES).map(name => [name]),
  ['slots', 'bucket', 'log'],
  ['paced', 'lasting'],
  ['window', 'counter', 'fixed']
]
