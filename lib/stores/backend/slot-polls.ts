import { networkClock } from '../../network-clock.ts'
import { isForSlots, keyName, type Claim } from '../claim.ts'
import type { Decision } from '../decision.ts'

const SLOWEST_MS = 100
const QUICKEST_MS = 5
/** The pause between polls, as a fraction of the time since this process last got a slot of the key. */
const BACK_OFF = 1 / 16

interface Poll {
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
    const name = keyName(claim)
    const poll = { wake, servedAt: networkClock.now(), timer: undefined }
    const polls = this.#byName.get(name) ?? new Set()
    this.#byName.set(name, polls.add(poll))
    wakeIn(poll, SLOWEST_MS)
    return () => {
      networkClock.clearTimeout(poll.timer)
      if (polls.delete(poll) && polls.size === 0) this.#byName.delete(name)
    }
  }

  /** Times the next polls by the answer to a retry, and passes that answer on. */
  readonly observe = (decisions: Decision[]): Decision[] => {
    if (this.#byName.size === 0) return decisions
    for (const decision of decisions) {
      const { claim } = decision
      if (claim.place.isOwnQueue) this.#byName.get(keyName(claim))?.forEach(poll => pace(poll, decision))
    }
    return decisions
  }
}

function pace (poll: Poll, { status, used, own, remaining }: Decision): void {
  const now = networkClock.now()
  // A slot that remains but was not granted is kept for another process, which is about to take it.
  const othersUseKey = used > own || remaining > 0
  if (status === 'fits') poll.servedAt = now
  else if (othersUseKey) wakeIn(poll, Math.max(QUICKEST_MS, (now - poll.servedAt) * BACK_OFF))
}

function wakeIn (poll: Poll, delayMs: number): void {
  networkClock.clearTimeout(poll.timer)
  poll.timer = networkClock.setTimeout(() => {
    wakeIn(poll, SLOWEST_MS)
    poll.wake()
  }, Math.min(SLOWEST_MS, delayMs)).unref()
}
