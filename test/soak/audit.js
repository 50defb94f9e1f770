// The bound. Each admission was counted by one counter: Redis between two losses of its data, or the fallback of one
// process in one outage. Redis keeps every limit, and a fallback keeps its share. Over any span a client gets at most
//
//   limit(span) × (1 + losses of data in the span) + share of limit(span) × outages of single processes in the span
//
// A share rounds up to a whole request. What a process admits without Redis outside an outage, or across
// its start or end, is held to the whole limit. ledger.js checks that a fallback goes on from what it last heard.
// In an outage `onStoreError: 'allow'` has no bound, and `'reject'` admits nothing.
import { APPS, MAX_COST, POLICIES, shareOf } from './policies.js'

/** Spans up to this many windows are checked, which leaves a fixed window a tenth of slack. */
const HORIZON_WINDOWS = 10
const CATCH_UP_MS = 100
/** Smaller steps are the compiler's and the allocator's. */
const HEAP_NOISE_BYTES = 1024 * 1024

const windowOf = ({ timeWindow = 3_600_000 }) => timeWindow
const perWindowTouched = (spanMs, policy) => policy.max * (Math.ceil(spanMs / windowOf(policy)) + 1)

/** The most cost that one counter may admit for one key in a span. */
const LIMIT_IN = {
  'fixed-window': perWindowTouched,
  'calendar-window': perWindowTouched,
  'sliding-counter': perWindowTouched,
  'sliding-log': (spanMs, { max, timeWindow }) => max * (Math.floor(spanMs / timeWindow) + 1),
  // What is spent at the end of a segment is back a segment early.
  'sliding-window': (spanMs, { max, timeWindow, segments }) => max * (Math.floor(spanMs / (timeWindow - timeWindow / segments)) + 1),
  'token-bucket': (spanMs, { max, refill, timeWindow }) => max + Math.floor(refill * spanMs / timeWindow),
  // A turn is rounded down to its millisecond, and waiters that are late catch up.
  'leaky-bucket': (spanMs, { max, timeWindow }) => 1 + Math.floor(max * (spanMs + 1 + CATCH_UP_MS) / timeWindow)
}

/** Gives a line for each counter and key that went over its limit. `restarts` holds times at which no Redis ran. */
export function findExcesses (admissions, restarts) {
  const groups = new Map()
  for (const admission of admissions) {
    const counter = counterOf(admission, restarts)
    if (counter === undefined) continue
    const name = `policy ${admission.policy}, key ${admission.key}, ${counter}`
    if (!groups.has(name)) groups.set(name, [])
    groups.get(name).push(admission)
  }
  return [...groups].flatMap(([name, group]) => {
    const excess = excessOf(group)
    return excess === undefined ? [] : `${name}: ${excess}`
  })
}

/** `undefined` for the few that waited through a restart, which either Redis may have counted. */
function counterOf ({ degraded, outage, pid, askedAt, startedAt }, restarts) {
  if (degraded) return `process ${pid} without Redis${outage ? ` in outage ${outage}` : ''}`
  if (restarts.some(time => askedAt <= time && time <= startedAt)) return undefined
  return `Redis after ${restarts.filter(time => time < askedAt).length} restarts`
}

function onShare (policy) {
  // Each earlier admission counts once for every app, and the last request need only fit in what they leave.
  const lastCost = policy.algorithm === 'leaky-bucket' ? 1 : Math.min(policy.max, MAX_COST)
  return { ...policy, max: Math.floor((policy.max - lastCost) / APPS) + lastCost, refill: shareOf(policy.refill) }
}

function excessOf (group) {
  const [{ policy: name, degraded, outage }] = group
  const policy = degraded && outage ? onShare(POLICIES[name]) : POLICIES[name]
  if (degraded && policy.onStoreError === 'allow') return undefined
  if (degraded && policy.onStoreError === 'reject') return `${group.length} admitted, but none may be`
  return policy.algorithm === 'concurrency' ? excessAtOnce(group, policy) : excessInSpan(group, policy)
}

/** A decision fell between a request's arrival and its handler's start, so a span counts those that it holds whole. */
function excessInSpan (group, policy) {
  group.sort((one, other) => one.startedAt - other.startedAt)
  for (const [index, { askedAt: from }] of group.entries()) {
    let first = index
    while (first > 0 && group[first - 1].startedAt >= from) first--
    let total = 0
    for (let next = first; next < group.length && group[next].startedAt - from <= HORIZON_WINDOWS * windowOf(policy); next++) {
      const { askedAt, startedAt, cost } = group[next]
      if (askedAt >= from) total += cost
      const limit = LIMIT_IN[policy.algorithm](startedAt - from, policy)
      if (total > limit) return `${total} admitted in the ${startedAt - from} ms from ${new Date(from).toISOString()}, but at most ${limit} may be`
    }
  }
}

/** A lease in Redis that could not be renewed is good for its `leaseTime` alone. */
function excessAtOnce (group, { max, leaseTime }) {
  const steps = group.flatMap(({ cost, degraded, renewable, askedAt, startedAt, endedAt }) => {
    const heldUntil = degraded || renewable ? endedAt : Math.min(endedAt, askedAt + leaseTime)
    return heldUntil > startedAt ? [[startedAt, cost], [heldUntil, -cost]] : []
  })
  let held = 0
  for (const [time, step] of steps.sort((one, other) => one[0] - other[0] || one[1] - other[1])) {
    held += step
    if (held > max) return `${held} in handlers at ${new Date(time).toISOString()}, but at most ${max} may be`
  }
}

/** The least heap in each third of a run. The first third is the warm-up. */
export function heapFloors (samples) {
  return [0, 1, 2].map(third => Math.min(...samples.slice(Math.floor(third * samples.length / 3), Math.ceil((third + 1) * samples.length / 3))))
}

export const keepsGrowing = ([early, middle, late]) => middle > early && late > middle + HEAP_NOISE_BYTES
