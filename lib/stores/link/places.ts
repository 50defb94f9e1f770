import { RENEW_MS } from '../../algorithms/line.ts'
import { networkClock } from '../../network-clock.ts'
import { keyName, type Claim } from '../claim.ts'
import { standsInLine } from '../decide.ts'
import { outcomeOf, type Decision } from '../decision.ts'
import type { Counters } from '../memory/counters.ts'

/** Keeps this process's place in the line of each key that it waits for, and gives it up when nobody waits. */
export function keepPlaces (watched: Counters, leave: (claim: Claim) => unknown) {
  /** By the key's name: the timer that makes its first waiter ask again before its ticket lapses. */
  const renewals = new Map<string, NodeJS.Timeout>()

  function forget (claim: Claim): boolean {
    networkClock.clearTimeout(renewals.get(keyName(claim)))
    return renewals.delete(keyName(claim))
  }

  function leaveIfUnwatched (claim: Claim): void {
    if (!watched.isWatched(claim) && forget(claim)) leave(claim)
  }

  /** Notes where the store's answer to a retry has left this process. */
  function follow (decisions: readonly Decision[]): void {
    for (const { claim, status } of decisions) {
      if (!claim.place.isOwnQueue || !standsInLine(claim)) continue
      forget(claim)
      if (status === 'fits' || outcomeOf(decisions) === 'admitted') continue
      renewals.set(keyName(claim), networkClock.setTimeout(() => watched.wake(claim), RENEW_MS).unref())
      leaveIfUnwatched(claim)
    }
  }

  return { follow, leaveIfUnwatched }
}
