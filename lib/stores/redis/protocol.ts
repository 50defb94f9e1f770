// How operations are written for the script, and its reply read.
import type { Calendar } from '../../algorithms/calendar.ts'
import { fixedWindow } from '../../algorithms/fixed-window.ts'
import type { Operation } from '../operation.ts'
import { ACTIONS, keyName, STATUSES, UNHEARD, UnreadableKeyError, type Verdict } from '../store.ts'
import { UNREADABLE } from './decide.ts'

/** Redis's clock may be this far behind our estimate of it, which the calendar boundaries sent still cover. */
const CLOCK_TOLERANCE_MS = 600_000

export interface Envelope {
  readonly prefix: string
  readonly channel: string
  /** Our estimate of Redis's clock. */
  readonly now: number
  /** On Redis's clock. A batch that arrives later does nothing, so an outage leaves no backlog of charges. */
  readonly deadline: number
}

/**
 * All but the keys travel as one JSON argument, which costs both sides far less than many arguments. Operations
 * that differ only in their keys and ids have one shape, which is sent once. A step is a shape's number, how many operations
 * in a row have it, and their ids.
 */
export function encode (operations: readonly Operation[], { prefix, channel, now, deadline }: Envelope): { keys: string[], argument: string } {
  const keys: string[] = []
  const steps: Array<number | string> = []
  const shapes: Operation[] = []

  for (let start = 0, end = 0; start < operations.length; start = end) {
    const first = operations[start]
    while (end < operations.length && sameShape(first, operations[end])) end++
    steps.push(shapes.findIndex(shape => sameShape(shape, first)) + 1 || shapes.push(first), end - start)
    const withIds = hasIds(first)
    for (let index = start; index < end; index++) {
      for (const claim of operations[index].claims) {
        keys.push(prefix + keyName(claim))
        if (withIds) steps.push(claim.id)
      }
    }
  }
  return { keys, argument: JSON.stringify([now - CLOCK_TOLERANCE_MS, deadline, channel, shapes.map(shape => describe(shape, now)), steps]) }
}

const hasIds = ({ claims }: Operation): boolean => claims.some(({ rule }) => rule.algorithm.release !== undefined)

function sameShape (one: Operation, other: Operation): boolean {
  return one.action === other.action && one.claims.length === other.claims.length && one.claims.every((claim, index) => {
    const twin = other.claims[index]
    return claim.rule === twin.rule && claim.cost === twin.cost && claim.demand === twin.demand && claim.policy === twin.policy &&
      claim.patient === twin.patient && claim.behind === twin.behind && claim.waited === twin.waited &&
      (one.action !== 'refund' || claim.spentAt === twin.spentAt)
  })
}

/** The whole shape, as text that the script decodes only if it must, and what its shortcut needs where that applies. */
function describe (shape: Operation, now: number): unknown[] {
  const charges = shape.claims.map(({ rule: { algorithm, calendar, ...limits }, policy, cost, demand, patient, behind, waited, spentAt }) => ({
    rule: { algorithm: algorithm.name, boundaries: calendar && boundariesNear(now, calendar), ...limits },
    cost,
    demand,
    // JSON leaves out what is undefined.
    dryRun: policy.dryRun || undefined,
    patient: patient || undefined,
    behind: behind || undefined,
    waited: waited || undefined,
    spentAt: shape.action === 'refund' ? spentAt : undefined
  }))
  const whole = JSON.stringify([ACTIONS.indexOf(shape.action), charges, hasIds(shape)])
  const counts = shape.action === 'acquire' && shape.claims.every(({ rule, cost, behind }) => rule.algorithm === fixedWindow && cost > 0 && !behind)
  return counts ? [whole, shape.claims.map(({ rule: { max, windowMs }, cost }) => ({ cost, max, windowMs }))] : [whole]
}

function boundariesNear (now: number, calendar: Calendar): number[] {
  const [start, end] = calendar.periodAt(now)
  return [calendar.periodAt(start - 1)[0], start, end, calendar.periodAt(end)[1]]
}

/**
 * Settles each operation with its verdicts. The reply is Redis's clock, then for a claim that fits `remaining` and
 * `resetMs`, for any other its status below 0, these two and `retryAfterMs`, and for an adjustment a 0.
 */
export function settle (operations: readonly Operation[], reply: readonly unknown[]): void {
  let position = 0
  // Some clients give integers as text.
  const next = (): number => Number(reply[position++])
  const at = next()

  const nextVerdict = (): Verdict => {
    const first = next()
    if (first >= 0) return { status: 'fits', remaining: first, resetMs: next(), retryAfterMs: 0, at, source: 'store' }
    const [remaining, resetMs, retryAfterMs] = [next(), next(), next()]
    return { status: STATUSES[-first], remaining, resetMs, retryAfterMs: retryAfterMs < 0 ? Infinity : retryAfterMs, at, source: 'store' }
  }

  for (const { action, claims, resolve, reject } of operations) {
    if (Number(reply[position]) === UNREADABLE) {
      position++
      reject(new UnreadableKeyError('a key holds a value that is not a rate limit'))
    } else if (action === 'acquire' || action === 'peek') {
      resolve(claims.map(nextVerdict))
    } else {
      position++
      resolve([{ ...UNHEARD, at }])
    }
  }
}
