import { networkClock } from '../../network-clock.ts'
import { isForSlots, keyName, type Claim } from '../claim.ts'
import type { Verdict } from '../verdict.ts'

const SLOWEST_MS = 100
const QUICKEST_MS = 5
/** A poll is this part of the time that the key has gone without a slot. */
const BACK_OFF = 1 / 16

interface Poll {
  readonly name: string
  readonly wake: () => void
  servedAt: number
  timer: NodeJS.Timeout | undefined
}

/**
 * A backend cannot announce a release, so those who wait for slots ask again and again. They ask sooner while other
 * processes use the key, since a slot that is kept for this one's turn lies idle until it does.
 */
export class SlotPolls {
  readonly #byName = new Map<string, Set<Poll>>()

  watch (claim: Claim, wake: () => void): () => void {
    if (!isForSlots(claim)) return () => {}
    const poll = { name: keyName(claim), wake, servedAt: networkClock.now(), timer: undefined }
    const polls = this.#byName.get(poll.name) ?? new Set()
    this.#byName.set(poll.name, polls.add(poll))
    wakeIn(poll, SLOWEST_MS)
    return () => {
      networkClock.clearTimeout(poll.timer)
      if (polls.delete(poll) && polls.size === 0) this.#byName.delete(poll.name)
    }
  }

  /** Gives the same verdicts. */
  readonly observe = (verdicts: Verdict[]): Verdict[] => {
    for (const { claim, status, used, own, remaining } of this.#byName.size > 0 ? verdicts : []) {
      for (const poll of (claim.place.isOwnQueue && this.#byName.get(keyName(claim))) || []) {
        const now = networkClock.now()
        if (status === 'fits') poll.servedAt = now
        // What remains may be kept for another process, which is about to take it.
        else if (used > own || remaining > 0) wakeIn(poll, Math.max(QUICKEST_MS, (now - poll.servedAt) * BACK_OFF))
      }
    }
    return verdicts
  }
}

function wakeIn (poll: Poll, delayMs: number): void {
  networkClock.clearTimeout(poll.timer)
  poll.timer = networkClock.setTimeout(() => {
    wakeIn(poll, SLOWEST_MS)
    poll.wake()
  }, Math.min(SLOWEST_MS, delayMs)).unref()
}
