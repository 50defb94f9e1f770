// How operations are written for the script, and its reply read.
import type { Rule } from '../../algorithms/algorithm.ts'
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
 * Operations that differ only in their keys and ids have one shape. The first argument is a flat JSON list, which costs
 * both sides far less than many arguments: the times between which the batch may run, then a step for each run of one
 * shape. A step is the shape's number, the length of the run, what the script's shortcut needs, and the ids. Each shape
 * follows as an argument of its own, which the script decodes only if it must.
 */
export function encode (operations: readonly Operation[], { prefix, channel, now, deadline }: Envelope): { keys: string[], args: string[] } {
  const keys: string[] = []
  const steps: Array<number | string> = [now - CLOCK_TOLERANCE_MS, deadline]
  const shapes: Operation[] = []

  for (let start = 0, end = 0; start < operations.length; start = end) {
    const first = operations[start]
    end = start + 1
    while (end < operations.length && sameShape(first, operations[end])) end++
    const windows = takesShortcut(first) ? first.claims : []
    steps.push(shapes.findIndex(shape => sameShape(shape, first)) + 1 || shapes.push(first), end - start, windows.length)
    for (const { cost, rule } of windows) steps.push(cost, rule.max, rule.windowMs)
    const withIds = hasIds(first)
    for (let index = start; index < end; index++) {
      for (const claim of operations[index].claims) {
        keys.push(prefix + keyName(claim))
        if (withIds) steps.push(claim.id)
      }
    }
  }
  return { keys, args: [JSON.stringify(steps), ...shapes.map(shape => describe(shape, channel, now))] }
}

const takesShortcut = ({ action, claims }: Operation): boolean =>
  action === 'acquire' && claims.every(({ rule, cost, behind }) => rule.algorithm === fixedWindow && cost > 0 && !behind)

const hasIds = ({ claims }: Operation): boolean => claims.some(({ rule }) => rule.algorithm.release !== undefined)

function sameShape (one: Operation, other: Operation): boolean {
  return one.action === other.action && one.claims.length === other.claims.length && one.claims.every((claim, index) => {
    const twin = other.claims[index]
    return claim.rule === twin.rule && claim.cost === twin.cost && claim.demand === twin.demand && claim.policy === twin.policy &&
      claim.patient === twin.patient && claim.behind === twin.behind && claim.waited === twin.waited &&
      (one.action !== 'refund' || claim.spentAt === twin.spentAt)
  })
}

/** A shape as JSON. Flags that are off are left out. */
function describe (shape: Operation, channel: string, now: number): string {
  const { action, claims } = shape
  const charges = claims.map(({ rule, policy, cost, demand, patient, behind, waited, spentAt }) =>
    `{"rule":${describeRule(rule, now)},"cost":${cost},"demand":${demand}${action === 'refund' ? `,"spentAt":${spentAt}` : ''}` +
    `${flag('dryRun', policy.dryRun)}${flag('patient', patient)}${flag('behind', behind)}${flag('waited', waited)}}`)
  return `[${ACTIONS.indexOf(action)},[${charges.join()}],${hasIds(shape)}${action === 'acquire' ? '' : `,${JSON.stringify(channel)}`}]`
}

const flag = (name: string, on: boolean): string => on ? `,"${name}":true` : ''

/** Writing a rule anew for each call would be the dearest part of a lone request. */
const describedRules = new WeakMap<Rule, string>()

function describeRule (rule: Rule, now: number): string {
  let text = describedRules.get(rule)
  if (text === undefined) {
    const { algorithm, calendar, ...limits } = rule
    text = JSON.stringify({ algorithm: algorithm.name, boundaries: calendar && boundariesNear(now, calendar), ...limits })
    if (calendar === undefined) describedRules.set(rule, text)
  }
  return text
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
