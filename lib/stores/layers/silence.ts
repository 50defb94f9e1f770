import { networkClock } from '../../network-clock.ts'
import type { RemoteCall } from '../shared-store.ts'

/** However busy this process or the store is, no call waits longer than this many timeouts. */
export const CEILING = 10
const LONGEST_TICK_MS = 25

/** A call that waits for its answer. */
export class Pending implements RemoteCall {
  abandoned = false
  isTimed = false
  readonly key: string | undefined
  readonly expire: (storeIsSilent: boolean) => void
  readonly startedAt: number
  /** In the timer's listened time: when it began, or when a call made before it was last answered. */
  quietSince: number
  earlier: Pending | undefined
  later: Pending | undefined
  readonly timer: SilenceTimer

  constructor (
    timer: SilenceTimer, key: string | undefined, expire: Pending['expire'], startedAt: number, quietSince: number
  ) {
    this.timer = timer
    this.key = key
    this.expire = expire
    this.startedAt = startedAt
    this.quietSince = quietSince
  }

  restartTimeout (): void {
    if (this.isTimed) this.timer.moveToBack(this)
  }
}

/**
 * Times how long a store leaves calls without an answer, on one timer for all of them. Its clock runs only while
 * this process is listening: a turn of the event loop counts for two ticks at most, however long it takes.
 */
export class SilenceTimer {
  readonly #timeoutMs: number
  readonly #tickMs: number
  readonly #onHalfway: (key: string | undefined) => void
  /** Calls that were moved to the back, and so may reach the ceiling before those ahead of them do. */
  readonly #moved = new Set<Pending>()
  #oldest: Pending | undefined
  #newest: Pending | undefined
  #timer: NodeJS.Timeout | undefined
  #tickedAt = 0
  #listenedMs = 0
  #answeredAt = -Infinity

  /** `onHalfway` is called at each tick while the store has been silent for half of the timeout. */
  constructor (timeoutMs: number, onHalfway: (key: string | undefined) => void) {
    this.#timeoutMs = timeoutMs
    this.#tickMs = Math.max(1, Math.min(LONGEST_TICK_MS, timeoutMs / 10))
    this.#onHalfway = onHalfway
  }

  start (key: string | undefined, expire: Pending['expire']): Pending {
    const now = networkClock.now()
    if (this.#timer === undefined) {
      this.#tickedAt = now
      this.#timer = networkClock.setTimeout(this.#afterReading, this.#tickMs)
    }
    return this.#append(new Pending(this, key, expire, now, this.#listened(now)))
  }

  moveToBack (pending: Pending): void {
    this.answered(pending)
    this.#moved.add(this.#append(pending))
  }

  /** The store is alive. The calls made after `pending`, if it is given, have their whole timeout again. */
  answered (pending?: Pending): void {
    this.#answeredAt = this.#listened(networkClock.now())
    if (pending === undefined || pending.abandoned) return
    pending.quietSince = this.#answeredAt
    this.stop(pending)
  }

  stop (pending: Pending): void {
    const { earlier, later, quietSince } = pending
    pending.isTimed = false
    // Else a finished call in V8's old generation would keep the calls after it alive.
    pending.earlier = pending.later = undefined
    if (this.#moved.size > 0) this.#moved.delete(pending)
    if (earlier === undefined) this.#oldest = later
    else earlier.later = later
    if (later === undefined) {
      this.#newest = earlier
    } else {
      later.earlier = earlier
      later.quietSince = Math.max(later.quietSince, quietSince)
    }
  }

  /** Ends the timer now, and not at its next tick, unless calls wait. */
  rest (): void {
    if (this.#oldest !== undefined) return
    networkClock.clearTimeout(this.#timer)
    this.#timer = undefined
  }

  #append (pending: Pending): Pending {
    pending.earlier = this.#newest
    pending.isTimed = true
    if (this.#newest === undefined) this.#oldest = pending
    else this.#newest.later = pending
    return (this.#newest = pending)
  }

  #expire (pending: Pending, storeIsSilent: boolean): void {
    pending.abandoned = true
    this.stop(pending)
    pending.expire(storeIsSilent)
  }

  #listened (now: number): number {
    return this.#listenedMs + Math.min(now - this.#tickedAt, 2 * this.#tickMs)
  }

  /** Timers run ahead of I/O, so replies that have arrived would else count as missing. */
  readonly #afterReading = (): void => { networkClock.setImmediate(this.#tick) }

  readonly #tick = (): void => {
    const now = networkClock.now()
    const listened = this.#listenedMs = this.#listened(now)
    this.#tickedAt = now
    const tooEarly = now - CEILING * this.#timeoutMs

    for (const pending of this.#moved) if (pending.startedAt <= tooEarly) this.#expire(pending, false)
    for (let pending = this.#oldest; pending !== undefined; pending = this.#oldest) {
      const leftMs = pending.quietSince + this.#timeoutMs - listened
      const storeIsSilent = this.#answeredAt <= pending.quietSince
      if (leftMs > 0 && pending.startedAt > tooEarly) {
        const silentMs = listened - Math.max(this.#answeredAt, pending.quietSince)
        if (silentMs >= this.#timeoutMs / 2) this.#onHalfway(pending.key)
        this.#timer = networkClock.setTimeout(this.#afterReading, Math.min(this.#tickMs, Math.ceil(leftMs)))
        return
      }
      this.#expire(pending, storeIsSilent && leftMs <= 0)
    }
    this.#timer = undefined
  }
}
