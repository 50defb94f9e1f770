// Sums of what became of requests, for the server and the page alike.
import type { Outcome } from '../../types/dashboard.ts'

export const sum = (counts: number[]): number => counts.reduce((total, count) => total + count, 0)

export const byOutcome = <Value>(valueOf: (outcome: Outcome) => Value): Record<Outcome, Value> => ({
  admitted: valueOf('admitted'),
  refused: valueOf('refused'),
  wouldRefuse: valueOf('wouldRefuse'),
  queued: valueOf('queued')
})

/** A request that is queued is decided later. */
export const decisionsIn = ({ admitted, refused, wouldRefuse }: Record<Outcome, number>): number =>
  admitted + refused + wouldRefuse
