// A full store drops the key of the lowest rank: by tier, then by the share of its quota spent, then by expiry.
import type { Entry } from '../decide.ts'
import type { Decision } from '../decision.ts'
import type { Rows } from './rows.ts'

/** The key's last request fitted, or could wait. */
export const COUNTING = 0
const REFUSED = 1
const LOCKED_OR_PAUSED = 2

export function tierOf ({ status, at }: Decision, { lockout }: Entry): number {
  if (lockout !== undefined && Math.max(lockout.lockedUntil, lockout.pausedUntil) > at) return LOCKED_OR_PAUSED
  return status === 'refused' ? REFUSED : COUNTING
}

/** From 0 to 1. A leaky bucket admits nobody until it has drained, so it counts as spent. */
export function spentShareOf ({ used, claim: { rule } }: Decision): number {
  return used < rule.max && rule.algorithm.holds !== 'tickets' ? used / rule.max : 1
}

export function ranksBelow (rows: Rows, row: number, other: number): boolean {
  const tier = rows.tierOf(row)
  const otherTier = rows.tierOf(other)
  if (tier !== otherTier) return tier < otherTier
  // A key that is refused has nothing left that its client can use, whatever the count says.
  const spentMore = tier === COUNTING ? rows.spentShareOf(row) - rows.spentShareOf(other) : 0
  return spentMore === 0 ? rows.expiryOf(row) < rows.expiryOf(other) : spentMore < 0
}
