// How operations are written for the script, and its reply read.
import type { Rule } from '../../algorithms/algorithm.ts'
import type { Calendar } from '../../algorithms/calendar.ts'
import type { Operation } from '../operation.ts'
import { ACTIONS, keyName, STATUSES, UnreadableKeyError, type Verdict } from '../store.ts'
import { UNREADABLE } from './script.ts'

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

/** All but the keys travel as one JSON argument, which costs both sides far less than many arguments. */
export function encode (operations: readonly Operation[], { prefix, channel, now, deadline }: Envelope): { keys: string[], argument: string } {
  const keys: string[] = []
  const numbers: unknown[] = []
  const ruleNumbers = new Map<Rule, number>()

  for (const { action, claims } of operations) {
    numbers.push(ACTIONS.indexOf(action), claims.length)
    for (const claim of claims) {
      const { policy: { dryRun }, rule, cost, patient, behind, waited, demand, id, spentAt } = claim
      const plain = action === 'acquire' && !dryRun && !patient && !behind && !waited && demand === cost && id === ''
      if (!ruleNumbers.has(rule)) ruleNumbers.set(rule, ruleNumbers.size + 1)
      keys.push(prefix + keyName(claim))
      numbers.push(ruleNumbers.get(rule), cost, plain ? 0 : [dryRun, patient, behind, waited, demand, id, spentAt])
    }
  }
  const rules = [...ruleNumbers.keys()].map(({ algorithm, calendar, ...limits }) =>
    ({ algorithm: algorithm.name, boundaries: calendar && boundariesNear(now, calendar), ...limits }))
  return { keys, argument: JSON.stringify([now - CLOCK_TOLERANCE_MS, deadline, channel, rules, numbers]) }
}

function boundariesNear (now: number, calendar: Calendar): number[] {
  const [start, end] = calendar.periodAt(now)
  return [calendar.periodAt(start - 1)[0], start, end, calendar.periodAt(end)[1]]
}

/** Settles each operation with its verdicts. The reply is Redis's clock, then four integers for each claim. */
export function settle (operations: readonly Operation[], reply: readonly unknown[]): void {
  let position = 0
  // Some clients give integers as text.
  const next = (): number => Number(reply[position++])
  const at = next()

  for (const { claims, resolve, reject } of operations) {
    if (Number(reply[position]) === UNREADABLE) {
      position++
      reject(new UnreadableKeyError('a key holds a value that is not a rate limit'))
      continue
    }
    resolve(claims.map((): Verdict => {
      const status = STATUSES[next()]
      const remaining = next()
      const resetMs = next()
      const retryAfterMs = next()
      return { status, remaining, resetMs, retryAfterMs: retryAfterMs < 0 ? Infinity : retryAfterMs, at, source: 'store' }
    }))
  }
}
