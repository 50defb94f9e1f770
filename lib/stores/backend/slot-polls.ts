import { ignore } from '../../maybe-async.ts'
import { networkClock } from '../../network-clock.ts'
import { clamp } from '../../numbers.ts'
import { isForSlots, keyName } from '../claim.ts'
import type { Decision } from '../decision.ts'
import type { StoreDriver } from '../store.ts'
import { Watchers } from '../watchers.ts'

const SLOWEST_MS = 100
const QUICKEST_MS = 5
/** The pause between polls, as a fraction of the time since this process last got a slot of the key. */
const BACK_OFF = 1 / 16

/**
 * A backend cannot announce a release, so those who wait for slots ask again and again. They ask sooner while other
 * processes use the key, since a slot that is kept for this process lies idle until it asks.
 */
export class SlotPolls {
  readonly #polls = new Watchers<Decision>()

  readonly watch: StoreDriver['watch'] = (claim, wake) => {
    if (!isForSlots(claim)) return ignore
    let servedAt = networkClock.now()
    let timer: NodeJS.Timeout | undefined
    function wakeIn (delayMs: number): void {
      networkClock.clearTimeout(timer)
      timer = networkClock.setTimeout(() => {
        wakeIn(SLOWEST_MS)
        wake()
      }, clamp(delayMs, QUICKEST_MS, SLOWEST_MS)).unref()
    }
    wakeIn(SLOWEST_MS)

    const unwatch = this.#polls.add(keyName(claim), ({ status, used, own, remaining }) => {
      if (status === 'fits') servedAt = networkClock.now()
      // A slot that remains but was not granted is kept for another process, which is about to take it.
      else if (used > own || remaining > 0) wakeIn((networkClock.now() - servedAt) * BACK_OFF)
    })
    return () => {
      networkClock.clearTimeout(timer)
      unwatch()
    }
  }

  /** Times the next polls by the answer to a retry. */
  observe (decisions: readonly Decision[]): void {
    for (const each of decisions) if (each.claim.place.isOwnQueue) this.#polls.tell(keyName(each.claim), each)
  }
}
