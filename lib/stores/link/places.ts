import { RENEW_MS } from '../../algorithms/line.ts'
import { networkClock } from '../../network-clock.ts'
import { keyName, type Claim } from '../claim.ts'
import { standsInLine } from '../decide.ts'
import { outcomeOf, type Decision } from '../decision.ts'
import type { Counters } from '../memory/counters.ts'

/** Keeps this process's place in the line of each key that it waits for, and gives it up when nobody waits. */
export class Places {
  /** By the key's name: the timer that makes its first waiter ask again before its ticket lapses. */
  readonly #renewals = new Map<string, NodeJS.Timeout>()
  readonly #watched: Counters
  readonly #leave: (claim: Claim) => unknown

  constructor (watched: Counters, leave: (claim: Claim) => unknown) {
    this.#watched = watched
    this.#leave = leave
  }

  /** Notes where the store's answer to a retry has left this process. */
  follow (decisions: readonly Decision[]): void {
    for (const { claim, status } of decisions) {
      if (!claim.place.isOwnQueue || !standsInLine(claim)) continue
      this.#forget(claim)
      if (status === 'fits' || outcomeOf(decisions) === 'admitted') continue
      this.#renewals.set(keyName(claim), networkClock.setTimeout(() => this.#watched.wake(claim), RENEW_MS).unref())
      this.leaveIfUnwatched(claim)
    }
  }

  leaveIfUnwatched (claim: Claim): void {
    if (!this.#watched.isWatched(claim) && this.#forget(claim)) this.#leave(claim)
  }

  #forget (claim: Claim): boolean {
    networkClock.clearTimeout(this.#renewals.get(keyName(claim)))
    return this.#renewals.delete(keyName(claim))
  }
}
