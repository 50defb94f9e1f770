import type { Rule } from '../../../algorithms/rule.ts'
import { isForSlots, type Claim } from '../../claim.ts'
import { UnreadableKeyError, withoutKeys } from '../../store-errors.ts'
import { STATUSES, underLockout, decisionOf, type Status, type Decision } from '../../decision.ts'
import { UNREADABLE } from './codes.ts'
import type { Operation } from './operation.ts'

/**
 * Gives each operation its decisions. The reply is Redis's clock, and then a decision for each claim:
 *
 *   a charge that fits at once   remaining, resetMs
 *   any other                    -1 - status, remaining, resetMs, used, waitMs, blockedMs, pausedMs
 *
 * Slots have no reset, so for them the owner's own cost stands in place of `resetMs`. A `waitMs` of -1 is unknown.
 */
export function answer (operations: readonly Operation[], repeats: readonly number[], reply: readonly unknown[]): void {
  let position = 0
  // Some clients give integers as text.
  const next = (): number => Number(reply[position++])
  const at = next()

  function nextDecision (claim: Claim): Decision {
    const isShort = Number(reply[position]) >= 0
    const status: Status = isShort ? 'fits' : STATUSES[-1 - next()]
    const remaining = next()
    const own = isForSlots(claim) ? next() : 0
    const resetMs = isForSlots(claim) ? 0 : next()
    if (isShort) return decisionOf(claim, status, at, remaining, usedOf(claim.rule, remaining, resetMs), own, resetMs)
    const [used, waitMs] = [next(), next()]
    const decision = decisionOf(claim, status, at, remaining, used, own, resetMs, waitMs < 0 ? Infinity : waitMs)
    return underLockout(decision, next(), next())
  }

  let answered = 0
  for (const count of repeats) {
    const error = Number(reply[position]) === UNREADABLE ? unreadable(reply[position + 1]) : undefined
    if (error !== undefined) position += 2
    for (const end = answered + count; answered < end; answered++) {
      const { claims, resolve, reject } = operations[answered]
      if (error === undefined) resolve(claims.map(nextDecision))
      else reject(error)
    }
  }
}

/** A short decision lacks `used`. A leaky bucket's `remaining` is its room to wait, so its time to drain stands in. */
const usedOf = ({ algorithm, max, windowMs }: Rule, remaining: number, resetMs: number): number =>
  algorithm.used === undefined ? max - remaining : Math.ceil(resetMs * max / windowMs)

const unreadable = (message: unknown): Error =>
  new UnreadableKeyError(`a key holds a value that is not a rate limit: ${withoutKeys(String(message))}`)
