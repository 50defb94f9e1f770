// Small scenarios that once showed a fault. They are written out, since a change to the drawing changes every seed's.
// Those in past-faults.json stand as they were drawn and shrunk.
import { readFileSync } from 'node:fs'

const scenario = (store, latenciesMs, policy, timeline, fields) => ({
  store,
  latenciesMs,
  policies: [policy],
  routes: [{ shape: 'plain', named: [0] }],
  timeline: timeline.map(([afterMs, does]) => ({ afterMs, does })),
  timeout: 100,
  batchLimits: { keysPerUpdate: 128, updatesAtOnce: 1 },
  resends: true,
  hourEndsInMs: 1_800_000,
  ...fields
})
const burst = (count, fields) => ({ step: 'burst', count, everyMs: 0, route: 0, via: 'GET', clients: 'a', workMs: 0, tenant: 0, ...fields })
const refund = (process, cost) => ({ step: 'refund', process, policy: 0, client: 'a', cost })
const lockoutOf = (duration, after) => ({ duration, after, factor: 1, maxDuration: 6000 })
const perMinute = (algorithm, max, fields) => ({ algorithm, max, timeWindow: 60_000, ...fields })

export const PAST_FAULTS = {
  ...JSON.parse(readFileSync(new URL('past-faults.json', import.meta.url))),

  'under a pause, a full line is not remembered once the waiters of another process have left': scenario(
    'cluster', [1, 1, 1, 5], { algorithm: 'leaky-bucket', max: 1, timeWindow: 1000, capacity: 10, shared: true },
    [[0, burst(1)], [0, burst(7, { process: 0, leavesAfterMs: 200 })], [0, burst(8, { everyMs: 40 })],
      [60, { step: 'pause', process: 0, policy: 0, client: 'a', durationMs: 100 }]], { timeout: 250, fallbackShare: 1 }),

  "the roll-back of a charge in a policy's own store ends the lockout that it caused": scenario(
    'cluster', [5, 0.25], undefined,
    [[0, { step: 'stall', node: 8, timeouts: 0.2, relapsesAfterCalls: 1 }], [0, burst(4, { cost: 3 })], [400, burst(21, { everyMs: 40 })],
      [0, burst(10, { everyMs: 1, route: 8, fails: true, leavesAfterCalls: 6, tenant: 2 })]],
    {
      policies: [
        { algorithm: 'fixed-window', max: 20, timeWindow: 3000, shared: true, block: lockoutOf(300, 3) },
        { algorithm: 'token-bucket', max: 10, timeWindow: 1000, refill: 3, shared: true, ownStore: true, onStoreError: 'allow', block: lockoutOf(2000, 1) }
      ],
      routes: [{ shape: 'plain', named: [0, 1] }],
      batchLimits: { keysPerUpdate: 24, updatesAtOnce: 4 },
      timeout: 250,
      hourEndsInMs: 1000
    }),

  'two releases behind an acquire free its slot too': scenario(
    'backend', [5], { algorithm: 'concurrency', max: 3, leaseTime: 3000, queue: { max: 20 } },
    [[400, burst(4, { workMs: 100 })]]),

  'a refund in doubt also cancels the charges in doubt': scenario(
    'redis', [5, 35, 5], perMinute('fixed-window', 100),
    [[20, { step: 'late replies', node: 0, timeouts: 4, afterCalls: 1 }], [1, burst(5)], [62, refund(1, 2)]], { timeout: 250 }),

  'a refund in doubt that emptied its key is made again': scenario(
    'redis', [0.25, 1], perMinute('sliding-log', 10),
    [
      [400, burst(3, { everyMs: 70, via: 'acquire', cost: 2, settlesAt: 1 })],
      [0, { step: 'stragglers', node: 0, timeouts: 4, afterCalls: 3 }],
      [60, refund(0, 1)]
    ]),

  'a dry run gives back a charge that nobody made': scenario(
    'backend', [0.25], perMinute('fixed-window', 1, { dryRun: true, onStoreError: 'reject', refundsFailures: true }),
    [[0, burst(3)], [100, { step: 'disconnect', node: 0, timeouts: 4 }], [10, burst(1, { fails: true })]]),

  'a cost that never fits ends a standing refusal': scenario(
    'backend', [0.25], perMinute('fixed-window', 1, { onStoreError: 'allow' }),
    [
      [0, burst(2, { everyMs: 10 })],
      [1500, burst(1, { via: 'acquire', cost: 2 })],
      [100, { step: 'disconnect', node: 0, timeouts: 4 }],
      [10, burst(1)]
    ])
}
