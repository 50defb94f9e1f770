// What one seed draws. A scenario is plain data, so fast-check can shrink it and a report can print it.
import fc from 'fast-check'
import {
  absent, between, billingPolicy, block, burstOf, busyPolicy, call, changingClients, charge, clearOverride, clockStep, clockStepBy, ending,
  fewClients, fleetPolicy, holdingPolicy, index, lastingPolicy, learningPolicy, linkFault, linkFaultWith, listOf, lockingPolicy, manyClients, oneIn,
  oneOf, override, policy, policyWith, processFault, queue, RATES, record, refund, reset, route, steering, stop, weighted
} from './parts.js'

const shortGap = oneOf(0, 1, 10, 60, 170, 400)
const anyGap = oneOf(0, 1, 10, 60, 170, 400, 1100, 3000)
const timelineOf = (afterMs, ...steps) => listOf(record({ afterMs, does: weighted(...steps) }), 1, 14)

/** The same steps in order, once or a few times. */
const roundsOf = (...steps) => listOf(fc.tuple(...steps.map(([afterMs, does]) => record({ afterMs, does }))), 1, 3).map(rounds => rounds.flat())

const traffic = burstOf(fewClients)
/** Keeps calls in flight when a stall begins, and brings more while it lasts. */
const trickle = burstOf(changingClients, { count: between(7, 24), everyMs: oneOf(20, 40) })
/** Requests whose charges are corrected afterwards, perhaps in a later window. */
const billed = burstOf(oneOf('a'), { count: between(1, 5), settlesAt: oneIn(2, oneOf(0, 1, 4)), fails: oneIn(3), workMs: oneOf(0, 10, 100, 700) })
/** Charges that are given back about a window later, while others keep coming. */
const outlasting = burstOf(oneOf('a'), {
  count: between(4, 10), everyMs: oneOf(70, 150), workMs: oneOf(250, 450), cost: oneOf(2, 3), settlesAt: oneOf(1, 0, 4), leavesAfterMs: absent
})
const settling = burstOf(oneOf('a'), {
  count: between(3, 8), everyMs: oneOf(20, 70), workMs: oneOf(0, 10), cost: oneOf(2), settlesAt: oneOf(1, 1, 4), leavesAfterMs: absent, retries: absent
})
/** Estimates that are given back once refills have repaid part of them. */
const estimates = burstOf(oneOf('a'), {
  count: between(1, 4), everyMs: oneOf(0, 150), cost: oneOf(3, 7), workMs: oneOf(450, 700, 1500), settlesAt: oneOf(0, 1), leavesAfterMs: absent
})
const knocks = burstOf(oneOf('a'), { count: between(1, 8), everyMs: oneOf(0, 40, 150), workMs: oneOf(0, 100) })
const guesses = burstOf(oneOf('a'), { count: between(4, 9), everyMs: oneOf(0, 20), process: index, cost: absent, settlesAt: absent })
const fewCalls = fields => burstOf(oneOf('a'), { cost: absent, leavesAfterMs: absent, ...fields })
const longWork = fewCalls({ process: oneOf(0), count: oneOf(1), workMs: oneOf(4000) })
const alike = (count, everyMs) => record({
  afterMs: oneOf(0),
  does: fewCalls({ count, everyMs: oneOf(everyMs), via: oneOf('GET'), workMs: oneOf(0), settlesAt: absent, priority: absent, tenant: oneOf(0) })
})
const flood = burstOf(oneOf('a'), { count: between(12, 40), everyMs: oneOf(0, 1, 20), process: absent, via: oneOf('tryAcquire', 'GET') })
/** Enough failures at once to make an adaptive limit fall. */
const overload = burstOf(oneOf('a'), {
  count: between(40, 70), everyMs: oneOf(10, 20), process: oneOf(0), via: oneOf('acquire'), workMs: oneOf(200), fails: oneOf(true), leavesAfterMs: absent
})
/** Goes on through an outage and the windows after it, at about the pace that the limit allows. */
const steadyIn = (process, count, fields) => burstOf(oneOf('a'), {
  process, count, everyMs: oneOf(70, 100, 150), via: oneOf('tryAcquire', 'GET'), workMs: oneOf(0, 250, 700), leavesAfterMs: absent, ...fields
})
const steady = steadyIn(oneIn(2, index), between(12, 40))
const briefStall = record({ step: oneOf('stall', 'late replies'), node: index, timeouts: oneOf(1.3, 1.6) })
const longOutage = linkFaultWith({ step: oneOf('disconnect', 'stall', 'errors'), timeouts: oneOf(12, 4) })
/** Meets a call on its way, and often the sync after it too. */
const hiccup = linkFaultWith({
  step: oneOf('disconnect', 'disconnect', 'stragglers', 'late replies', 'busy'),
  process: absent,
  timeouts: oneOf(1.3, 4),
  afterCalls: between(1, 4),
  relapsesAfterCalls: weighted([1, absent], [2, oneOf(2, 3)])
})
const reconnection = (step, timeouts) =>
  linkFaultWith({ step: oneOf(step), process: absent, timeouts: oneOf(timeouts), afterCalls: absent, relapsesAfterCalls: absent })
const resending = { store: oneOf('redis', 'redis', 'cluster'), timeout: oneOf(250), resends: oneOf(true) }
const staleFailover = linkFaultWith({ step: oneOf('data loss'), writes: between(1, 5), timeouts: oneOf(0.2, 1.3), relapsesAfterCalls: absent })
const sharedStore = oneOf('redis', 'redis', 'backend', 'sql', 'cluster')
const latencyMs = oneOf(1, 0.25, 5, 35)
const warmUp = oneOf('all', 'all', 'all, and then only the first')

const theme = (timeline, fields) => record({
  timeline,
  policies: listOf(policy, 1, 3),
  routes: listOf(route, 1, 2),
  always: oneIn(6, index),
  mode: oneIn(20, oneOf('dry-run', 'off')),
  store: oneOf('memory', 'redis', 'backend', 'sql', 'cluster'),
  maxKeys: oneOf(undefined, 10),
  batchLimits: record({ keysPerUpdate: oneOf(128, 24), updatesAtOnce: oneOf(1, 4) }),
  /** One for each process: the time that a message takes to or from the store. */
  latenciesMs: weighted([1, listOf(latencyMs, 1, 1)], [2, listOf(latencyMs, 2, 4)]),
  timeout: oneOf(250, 100),
  fallbackShare: oneIn(4, oneOf(1, 0.5, 0.25)),
  /** Which processes have been deciding for long enough that the others know of them. */
  warmUp: oneIn(12, warmUp),
  /** Whether the client sends again what a lost connection left unanswered, as ioredis does. */
  resends: oneOf(true, true, false),
  drainTime: oneIn(2, oneOf(200, 2000)),
  hourEndsInMs: oneOf(1_800_000, 1000),
  ...fields
})

const allOnOneRoute = (policy, count) => ({
  policies: listOf(policy, count, count),
  routes: oneOf([{ shape: 'plain', named: [...Array(count).keys()] }])
})
const onePolicy = policy => allOnOneRoute(policy, 1)
const queued = (fields, algorithms) => policyWith({ ...fields, queue: oneOf({ max: 40 }), hook: absent, dryRun: absent, block: absent }, algorithms)
const fixedInFleet = timeWindow => ({ ...onePolicy(policyWith({ max: oneOf(10, 20), timeWindow, queue: absent }, /fixed/)), store: sharedStore, warmUp })

/** Each scenario has a theme. With everything in each, one part would hide the next, since a fault excuses some. */
const THEMES = {
  traffic: [3, theme(timelineOf(anyGap, [1, traffic]))],
  steering: [3, theme(timelineOf(anyGap, [2, traffic], [1, steering]))],
  overrides: [1, theme(timelineOf(anyGap, [3, knocks], [3, override], [1, clearOverride]), onePolicy(policy))],
  backlog: [3, theme(timelineOf(shortGap, [10, traffic], [1, steering], [1, processFault], [1, ending]), onePolicy(busyPolicy))],
  deploy: [1, theme(timelineOf(oneOf(10, 60, 170), [3, traffic], [1, ending]), { ...onePolicy(busyPolicy), drainTime: oneOf(2000, 200) })],
  learning: [1, theme(
    timelineOf(shortGap, [3, overload], [3, traffic], [1, steering], [3, linkFault], [1, processFault]),
    onePolicy(learningPolicy))],
  crowd: [2, theme(timelineOf(shortGap, [8, burstOf(manyClients)], [1, steering]), { store: oneOf('memory'), maxKeys: oneOf(10, 20) })],
  billing: [3, theme(timelineOf(shortGap, [10, billed], [1, refund], [1, charge], [1, reset]), onePolicy(billingPolicy))],
  'ends of windows': [2, theme(
    timelineOf(shortGap, [3, outlasting], [1, linkFault]),
    { ...onePolicy(policyWith({ max: oneOf(100), timeWindow: oneOf(400), queue: absent }, RATES)), hourEndsInMs: oneOf(600) })],
  'estimates in a bucket': [2, theme(
    timelineOf(oneOf(10, 170, 400), [8, estimates], [2, steady], [1, longOutage], [1, hiccup]),
    onePolicy(policyWith({ max: oneOf(20, 100), refill: oneOf(10, 3), timeWindow: oneOf(400, 1000), queue: absent, block: absent }, /token/)))],
  // Waiters of one kind move between two queues, in both directions.
  'two queues': [2, theme(
    fc.tuple(alike(between(15, 25), 0), alike(between(8, 14), 150)),
    {
      ...allOnOneRoute(policy, 2),
      policies: fc.tuple(
        queued({ max: oneOf(1), refill: oneOf(10), refillMode: absent, timeWindow: oneOf(1000) }, /token/),
        queued({ max: oneOf(10), timeWindow: oneOf(3000) }, /sliding/)),
      store: sharedStore,
      latenciesMs: oneOf([35])
    })],
  'billing in faults': [5, theme(
    timelineOf(shortGap, [6, billed], [4, linkFault], [1, refund], [1, charge], [1, processFault]),
    { ...onePolicy(billingPolicy), store: sharedStore })],
  'lost replies': [5, theme(
    roundsOf([oneOf(1100, 400), settling], [oneOf(0, 10, 60), hiccup], [oneOf(0, 1, 60), weighted([2, refund], [1, charge], [1, settling])]),
    { ...onePolicy(lastingPolicy), store: oneOf('redis', 'backend', 'sql'), latenciesMs: listOf(latencyMs, 1, 2), mode: absent })],
  shards: [2, theme(
    timelineOf(shortGap, [6, traffic], [1, linkFault]),
    { ...allOnOneRoute(policyWith({ shared: oneIn(2), ownStore: oneIn(3), hook: absent }), 2), store: oneOf('cluster', 'cluster', 'redis') })],
  stops: [2, theme(timelineOf(shortGap, [3, knocks], [6, stop], [1, linkFault]), onePolicy(policyWith({ shared: oneOf(true) })))],
  lockouts: [2, theme(timelineOf(anyGap, [5, knocks], [2, linkFault]), onePolicy(lockingPolicy))],
  'lockouts in an outage': [2, theme(
    roundsOf([anyGap, linkFaultWith({ step: oneOf('disconnect', 'errors'), process: absent, timeouts: oneOf(4), afterCalls: absent })], [oneOf(10), guesses]),
    { ...onePolicy(lockingPolicy), store: oneOf('redis', 'backend', 'sql'), mode: absent })],
  outage: [4, theme(timelineOf(shortGap, [2, burstOf(changingClients)], [1, linkFault]), { ...onePolicy(policy), store: sharedStore })],
  'fleet in an outage': [2, theme(
    timelineOf(shortGap, [2, flood], [1, knocks], [2, longOutage]),
    { ...onePolicy(fleetPolicy), store: sharedStore, latenciesMs: listOf(latencyMs, 2, 4), warmUp })],
  'windows after an outage': [2, theme(
    roundsOf(
      [shortGap, linkFaultWith({ step: oneOf('disconnect', 'errors'), timeouts: oneOf(1.3, 4) })],
      [oneOf(0, 10, 170), weighted([2, steady], [1, flood])],
      [anyGap, weighted([1, steady], [1, flood])]),
    fixedInFleet(oneOf(1000, 3000)))],
  // One process is cut off, and opens its window later than the store does for another.
  'windows out of step': [2, theme(
    roundsOf(
      [oneOf(1100), linkFaultWith({ step: oneOf('disconnect', 'errors'), process: oneOf(1), timeouts: oneOf(4), afterCalls: absent })],
      [oneOf(0, 10), steadyIn(oneOf(0), between(4, 9))],
      [oneOf(400, 600, 600), steadyIn(oneOf(1), between(12, 24), { everyMs: oneOf(70, 100), cost: absent, settlesAt: absent })]),
    { ...fixedInFleet(oneOf(1000)), latenciesMs: listOf(latencyMs, 2, 2), timeout: oneOf(250) })],
  // One process is cut off while another fills the key. What it admitted meanwhile is settled after its sync.
  'syncs without room': [1, theme(
    roundsOf(
      [oneOf(1100), linkFaultWith({ step: oneOf('disconnect', 'errors'), process: oneOf(1), timeouts: oneOf(1.3), afterCalls: absent })],
      [oneOf(10), fewCalls({ process: oneOf(1), count: between(1, 2), cost: oneOf(3), workMs: oneOf(700, 4000), settlesAt: oneOf(0, 1) })],
      [oneOf(0, 10), fewCalls({ process: oneOf(0), count: between(6, 12), everyMs: oneOf(0, 1), settlesAt: absent })]),
    {
      ...onePolicy(policyWith({ max: oneOf(10), timeWindow: oneOf(60_000), queue: absent, block: absent, ownStore: absent }, RATES)),
      store: oneOf('redis', 'backend', 'sql'),
      latenciesMs: listOf(latencyMs, 2, 2)
    })],
  // A client stays with one process of a fleet, and asks for more than it may have.
  'sticky client': [1, theme(
    roundsOf(
      [oneOf(1100), linkFaultWith({ step: oneOf('disconnect', 'errors'), timeouts: oneOf(1.3, 1.3, 1.3, 4), afterCalls: absent })],
      [oneOf(0, 10), burstOf(oneOf('a'), { process: oneOf(0), count: between(40, 60), everyMs: oneOf(40), via: oneOf('tryAcquire'), workMs: oneOf(0) })]),
    { ...fixedInFleet(oneOf(1000)), store: oneOf('backend', 'sql', 'redis'), latenciesMs: listOf(latencyMs, 2, 2) })],
  'lost slots': [1, theme(
    timelineOf(shortGap, [3, traffic], [1, linkFaultWith({ step: oneOf('data loss') })]),
    { ...onePolicy(policyWith({ max: oneOf(3, 10) }, /concurrency/)), store: sharedStore })],
  // A call takes a slot and fails, while its process holds another for long.
  'slots in doubt': [2, theme(
    roundsOf(
      [oneOf(1100), longWork],
      [oneOf(170), linkFaultWith({ step: oneOf('late replies'), process: absent, timeouts: oneOf(1.3), afterCalls: absent })],
      [oneOf(1), knocks]),
    {
      ...onePolicy(policyWith({ max: oneOf(3, 10), onStoreError: oneOf('reject', 'reject', 'allow', undefined) }, /concurrency/)),
      store: sharedStore
    })],
  'work outlasts its lease': [1, theme(
    roundsOf([oneOf(1100), longWork], [oneOf(3300), knocks]),
    { ...onePolicy(policyWith({ max: oneOf(1, 2), leaseTime: oneOf(3000) }, /concurrency/)), store: sharedStore })],
  // A failover undoes a release unnoticed, while another slot is still held.
  'lost release': [1, theme(
    roundsOf(
      [oneOf(1100), longWork],
      [oneOf(60), fewCalls({ count: between(1, 2), everyMs: oneOf(0), workMs: oneOf(10) })],
      [oneOf(170), linkFaultWith({ step: oneOf('data loss'), writes: between(1, 2), timeouts: oneOf(0.2), afterCalls: absent, relapsesAfterCalls: absent })],
      [oneOf(1500), fewCalls({ count: between(2, 3), everyMs: oneOf(0) })]),
    {
      ...onePolicy(policyWith({ max: oneOf(3), queue: absent, block: absent, ownStore: absent }, /concurrency/)),
      store: oneOf('backend', 'sql'),
      latenciesMs: listOf(latencyMs, 1, 1)
    })],
  // One process, since the slots of others would stay until they expire.
  failover: [1, theme(
    roundsOf([shortGap, knocks], [oneOf(170, 1100), staleFailover], [oneOf(400, 3000), weighted([2, knocks], [1, traffic])]),
    { ...onePolicy(holdingPolicy), store: oneOf('backend', 'sql'), latenciesMs: listOf(latencyMs, 1, 1) })],
  // The connection is back so soon that a lost call's copy still arrives in time to run, after later calls.
  'late copies': [1, theme(
    roundsOf([oneOf(400, 1100), knocks], [oneOf(0, 1), linkFaultWith({ step: oneOf('stragglers'), timeouts: oneOf(0.2), afterCalls: absent })]),
    { ...onePolicy(policy), store: oneOf('redis', 'cluster', 'backend'), latenciesMs: listOf(oneOf(1, 5), 1, 2), resends: oneOf(true) })],
  // The same, but what refused the call or counted it has gone by the time that its copy arrives.
  'late copies find room': [2, theme(
    roundsOf(
      [oneOf(1100), fewCalls({ count: between(1, 4), everyMs: oneOf(0), workMs: oneOf(0, 700) })],
      [oneOf(1100), fewCalls({ count: oneOf(1), process: oneOf(1), via: oneOf('tryAcquire') })],
      [oneOf(1), reconnection('stragglers', 0.8)],
      [oneOf(140), weighted([1, reset], [1, refund])]),
    {
      // No leaky bucket, whose line would outlast the scenario at this pace.
      ...onePolicy(policyWith({ max: oneOf(1, 2, 3), timeWindow: oneOf(60_000), queue: absent, shared: oneOf(true), ownStore: absent }, /^(?!leaky)/)),
      ...resending,
      latenciesMs: listOf(oneOf(5), 2, 2)
    })],
  // The connection is lost when the first of a few calls has run, and these about fill the key.
  'repeats and lockouts': [2, theme(
    roundsOf([oneOf(1100, 3000), fewCalls({ count: oneOf(2, 2, 3), everyMs: oneOf(2), process: index })], [oneOf(6, 6, 8), reconnection('disconnect', 0.2)]),
    {
      ...onePolicy(policyWith({ max: oneOf(2, 2, 3), block, queue: absent, ownStore: absent })),
      ...resending,
      latenciesMs: oneOf([5], [5], [5, 5])
    })],
  'locked for long': [2, theme(
    roundsOf([shortGap, linkFaultWith({ step: oneOf('busy'), timeouts: oneOf(25, 40) })], [shortGap, steady], [anyGap, weighted([2, steady], [1, billed])]),
    { ...onePolicy(policyWith({ queue: oneIn(4, queue) })), store: oneOf('backend', 'sql'), timeout: oneOf(100) })],
  'locked for a while': [1, theme(
    roundsOf([oneOf(1100, 3000), linkFaultWith({ step: oneOf('busy'), timeouts: oneOf(1.3, 4), relapsesAfterCalls: absent })], [oneOf(0, 10), knocks]),
    { ...onePolicy(policy), store: oneOf('backend', 'backend', 'sql', 'redis') })],
  stall: [2, theme(
    timelineOf(oneOf(0, 10, 400), [1, trickle], [1, briefStall]),
    { ...onePolicy(policy), store: sharedStore, latenciesMs: listOf(latencyMs, 1, 1) })],
  clocks: [1, theme(
    timelineOf(shortGap, [4, knocks], [2, clockStep], [1, longOutage]),
    { ...onePolicy(policyWith({ max: oneOf(1, 3) }, /calendar|log|token/)), latenciesMs: listOf(latencyMs, 1, 1), hourEndsInMs: oneOf(300) })],
  'clocks and overrides': [2, theme(
    roundsOf(
      [anyGap, call('override', { values: oneOf({ max: 0 }, { max: 15 }), forAllKeys: oneOf(true), durationMs: oneOf(1500, 1500, 2000) })],
      [oneOf(1300, 1300, 1100), weighted([1, clockStep], [2, clockStepBy(oneOf(300))])],
      [oneOf(0, 60), knocks]),
    { ...onePolicy(policy), latenciesMs: listOf(latencyMs, 1, 2) })],
  faults: [3, theme(timelineOf(anyGap, [6, traffic], [2, linkFault], [1, processFault]))],
  everything: [2, theme(timelineOf(anyGap, [6, traffic], [2, steering], [1, linkFault], [1, processFault]))]
}

export const scenarios = fc.oneof(...Object.values(THEMES).map(([weight, arbitrary]) => ({ weight, arbitrary })))
