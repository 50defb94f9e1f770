// The parts of a scenario: policies, routes, bursts of requests, calls from code and faults.
// Lists refer to each other by a number, modulo their length, so that any part can shrink alone.
import fc from 'fast-check'

export const oneOf = fc.constantFrom
export const between = (min, max) => fc.integer({ min, max })
export const listOf = (item, minLength, maxLength) => fc.array(item, { minLength, maxLength, size: 'max' })
export const record = fields => fc.record(fields, { noNullPrototype: true })
export const weighted = (...pairs) => fc.oneof({ withCrossShrink: true }, ...pairs.map(([weight, arbitrary]) => ({ weight, arbitrary })))
export const absent = fc.constant(undefined)
/** Present in one case of `cases`. */
export const oneIn = (cases, arbitrary = fc.constant(true)) => weighted([cases - 1, absent], [1, arbitrary])
export const index = between(0, 11)

export const queue = record({
  max: oneOf(30, 5, 2),
  order: oneIn(4, oneOf('newest-first')),
  maxWait: oneIn(2, oneOf(5000, 1500, 300)),
  fair: oneIn(3)
})
export const block = record({ duration: oneOf(2000, 300, 5000), after: oneOf(1, 1, 3), factor: oneOf(1, 4), maxDuration: oneOf(6000) })

const rate = { timeWindow: oneOf(60_000, 1000, 400, 3000), queue: oneIn(2, queue), refundsFailures: oneIn(6) }
/** Each algorithm's weight in the draw, and its own fields. */
const ALGORITHMS = {
  'fixed-window': [3, rate],
  concurrency: [4, {
    leaseTime: oneOf(30_000, 3000),
    /** That of every second process, as in a rolling deploy. */
    otherLeaseTime: oneIn(5, oneOf(2000)),
    queue: weighted([1, absent], [3, queue]),
    adaptive: oneIn(5)
  }],
  'token-bucket': [2, { ...rate, refill: oneOf(1, 3, 10), refillMode: oneIn(3, oneOf('step')) }],
  'leaky-bucket': [2, { timeWindow: oneOf(1000, 400), capacity: oneOf(10, 3, 0) }],
  'sliding-log': [1, rate],
  'sliding-window': [1, { ...rate, segments: oneOf(4, 10) }],
  'sliding-counter': [1, rate],
  'calendar-window': [1, { period: oneOf('hour'), queue: rate.queue, refundsFailures: rate.refundsFailures, zonePerClient: oneIn(3) }]
}
export const RATES = /window|sliding|token/

/** A theme steers the draw with `changes`, which replace the fields that an algorithm has. */
export function policyWith (changes = {}, algorithms = /./) {
  return weighted(...Object.entries(ALGORITHMS).filter(([name]) => algorithms.test(name)).map(([name, [weight, ownFields]]) => {
    const fields = {
      algorithm: oneOf(name),
      max: oneOf(1, 2, 3, 5, 10, 20),
      ...ownFields,
      /** One key for everybody, in place of the client's. */
      shared: oneIn(3),
      /** No `keyGenerator`, so `clientIp` gives the key. */
      byAddress: oneIn(6),
      /** Calls from code bring the right `max` in their `limits`, and the policy's function gives them a wrong one. */
      limitsInCall: oneIn(8),
      ownStore: oneIn(8),
      hook: oneIn(5, oneOf('preHandler')),
      asyncKey: oneIn(6),
      dryRun: oneIn(12),
      block: oneIn(12, block),
      onStoreError: oneIn(6, oneOf('reject', 'allow'))
    }
    return [weight, record(Object.fromEntries(Object.entries(fields).map(([field, arbitrary]) => [field, changes[field] ?? arbitrary])))]
  }))
}

export const policy = policyWith()
/** One that keeps a long queue moving. */
export const busyPolicy = policyWith({
  max: oneOf(1, 2, 3),
  timeWindow: oneOf(400, 1000),
  capacity: oneOf(30),
  queue: record({ max: oneOf(60, 20), fair: fc.boolean() }),
  shared: oneOf(true)
})
/** One with room for many charges, so that each of them and each refund shows in the count. */
export const billingPolicy = policyWith({
  max: oneOf(100, 20, 10),
  timeWindow: oneOf(60_000, 60_000, 1000, 400),
  queue: oneIn(6, queue),
  refundsFailures: oneIn(2)
}, RATES)
/** One whose count outlasts the scenario, and so is known exactly at its end. */
export const lastingPolicy = policyWith({ max: oneOf(100, 100, 10), timeWindow: oneOf(60_000), queue: absent, block: absent, ownStore: absent }, RATES)
/** One whose `max` leaves the learnt limit room to move. */
export const learningPolicy = policyWith({ max: oneOf(20, 40), adaptive: oneOf(true), shared: oneOf(true) }, /concurrency/)
export const fleetPolicy = fc.oneof(policyWith({ max: oneOf(20, 10, 50) }), policyWith({ max: oneOf(10), timeWindow: oneOf(60_000), queue: absent }, RATES))
export const holdingPolicy = policyWith({ max: oneOf(1, 3), block: absent, ownStore: absent }, /concurrency|leaky/)
export const lockingPolicy = policyWith({ max: oneOf(1, 3, 5), block, queue: oneIn(8, queue), dryRun: absent })

export const route = record({
  shape: oneOf('plain', 'hand-written HEAD', 'root of a scope', 'setRateLimit'),
  named: weighted([3, listOf(index, 1, 1)], [1, listOf(index, 0, 3)]),
  inline: oneIn(3, policy),
  /** With an inline policy, whether the named ones apply too. */
  mixed: oneIn(3)
})

export const fewClients = oneOf('a', 'a', 'a', 'a', 'b', 'a and b')
export const manyClients = oneOf('a', 'a crowd', 'a crowd', 'two newcomers')
export const changingClients = oneOf('a', 'new at each fault')

export const burstOf = (clients, fields) => record({
  step: oneOf('burst'),
  count: weighted([3, between(1, 6)], [2, between(7, 24)]),
  everyMs: oneOf(0, 0, 1, 20, 40, 150),
  route: index,
  via: weighted([5, oneOf('GET')], [3, oneOf('GET and HEAD')], [2, oneOf('acquire')], [1, oneOf('tryAcquire')]),
  /** Absent: all processes in turn. */
  process: oneIn(2, index),
  clients,
  cost: oneIn(4, oneOf(2, 3, 7)),
  workMs: oneOf(0, 10, 100, 700, 4000),
  fails: oneIn(8),
  /** The `cost` function of each dry run throws. */
  breaksDryRuns: oneIn(10),
  leavesAfterMs: oneIn(4, oneOf(0, 1, 5, 30, 200, 1000)),
  /** One who leaves does so as soon as the store has served this many more calls, so that a reply is on its way. */
  leavesAfterCalls: oneIn(2, between(1, 6)),
  settlesAt: oneIn(7, oneOf(0, 1, 4)),
  priority: oneIn(5, between(-1, 2)),
  tenant: oneOf(0, 1, 2),
  retries: oneIn(4),
  ...fields
})

export const call = (step, fields) => record({ step: oneOf(step), process: index, policy: index, client: oneOf('a', 'a', 'b'), ...fields })
const durationMs = oneOf(100, 700.5, 2500)
export const override = call('override', {
  values: fc.oneof(record({ max: oneOf(1, 0, 4, 15) }), record({ scale: oneOf(0.5, 2) }), record({ mode: oneOf('off', 'dry-run') })),
  forAllKeys: fc.boolean(),
  durationMs: oneIn(2, durationMs)
})
export const clearOverride = call('clearOverride', { forAllKeys: fc.boolean() })
export const reset = call('reset')
export const refund = call('refund', { cost: between(1, 3) })
export const charge = call('charge', { cost: between(1, 6) })
export const stop = weighted([2, call('pause', { durationMs })], [1, call('block', { durationMs })])
export const steering = weighted([4, override], [1, clearOverride], [1, reset], [1, call('resetAll')], [1, refund], [1, charge], [3, stop])

export const linkFaultWith = fields => record({
  step: oneOf('stall', 'stall', 'late replies', 'late replies', 'disconnect', 'disconnect', 'stragglers', 'busy', 'errors', 'data loss'),
  node: index,
  /** Absent: the links of all processes. */
  process: oneIn(3, index),
  /** It lasts this many times the store's `timeout`. */
  timeouts: weighted([50, oneOf(0.2, 1.3, 1.3, 4, 12)], [1, oneOf(300)]),
  /** It holds off until the store has served this many calls, so that it meets a reply on its way. */
  afterCalls: oneIn(2, between(1, 4)),
  /** The connection is lost once more, so many calls into the recovery. */
  relapsesAfterCalls: oneIn(4, between(1, 4)),
  ...fields
})
export const linkFault = linkFaultWith()
export const ending = record({ step: oneOf('close', 'close', 'death'), process: index })
export const clockStepBy = byMs => record({ step: oneOf('clock step'), process: index, byMs })
export const clockStep = clockStepBy(oneOf(-300, 300, -20_000, 20_000))
export const processFault = fc.oneof(ending, record({ step: oneOf('freeze'), process: index, forMs: oneOf(130, 900, 2500) }), clockStep)
