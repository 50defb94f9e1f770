import { networkClock } from '../../network-clock.ts'
import type { Call } from '../store.ts'

/** However busy this process or the store is, no call waits longer than this many timeouts. */
export const MAX_TIMEOUTS = 10
const LONGEST_TICK_MS = 25

/** A call that waits for its answer. The timer keeps these in a linked list, oldest first. */
class TimedCall implements Call {
  abandoned = false
  isTimed = false
  readonly key: string | undefined
  readonly expire: (storeIsSilent: boolean) => void
  readonly startedAt: number
  /** On the timer's own clock: when the call began, or when the store last answered one that is ahead of it. */
  quietSince: number
  previous: TimedCall | undefined
  next: TimedCall | undefined
  readonly timer: SilenceTimer

  constructor (
    timer: SilenceTimer, key: string | undefined, expire: TimedCall['expire'], startedAt: number, quietSince: number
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
  readonly #onHalfTimeout: (key: string | undefined) => void
  /** Calls that were moved to the back, and so may reach the longest wait before those ahead of them do. */
  readonly #moved = new Set<TimedCall>()
  #oldest: TimedCall | undefined
  #newest: TimedCall | undefined
  #timer: NodeJS.Timeout | undefined
  #tickedAt = 0
  #listenedMs = 0
  #answeredAt = -Infinity

  /** `onHalfTimeout` is called at each tick while the store has been silent for half of the timeout. */
  constructor (timeoutMs: number, onHalfTimeout: (key: string | undefined) => void) {
    this.#timeoutMs = timeoutMs
    this.#tickMs = Math.max(1, Math.min(LONGEST_TICK_MS, timeoutMs / 10))
    this.#onHalfTimeout = onHalfTimeout
  }

  start (key: string | undefined, expire: TimedCall['expire']): TimedCall {
    const now = networkClock.now()
    if (this.#timer === undefined) {
      this.#tickedAt = now
      this.#timer = networkClock.setTimeout(this.#tickAfterIo, this.#tickMs)
    }
    return this.#append(new TimedCall(this, key, expire, now, this.#listened(now)))
  }

  moveToBack (call: TimedCall): void {
    this.answered(call)
    this.#moved.add(this.#append(call))
  }

  /** Notes an answer of the store. The calls made after `call`, if it is given, have their whole timeout again. */
  answered (call?: TimedCall): void {
    this.#answeredAt = this.#listened(networkClock.now())
    if (call === undefined || call.abandoned) return
    call.quietSince = this.#answeredAt
    this.remove(call)
  }

  remove (call: TimedCall): void {
    const { previous, next, quietSince } = call
    call.isTimed = false
    // Otherwise a finished call in V8's old generation would keep the calls after it alive.
    call.previous = call.next = undefined
    if (this.#moved.size > 0) this.#moved.delete(call)
    if (previous === undefined) this.#oldest = next
    else previous.next = next
    if (next === undefined) {
      this.#newest = previous
    } else {
      next.previous = previous
      next.quietSince = Math.max(next.quietSince, quietSince)
    }
  }

  /** Lets the process exit without waiting for the next tick. */
  stopIfIdle (): void {
    if (this.#oldest !== undefined) return
    networkClock.clearTimeout(this.#timer)
    this.#timer = undefined
  }

  #append (call: TimedCall): TimedCall {
    call.previous = this.#newest
    call.isTimed = true
    if (this.#newest === undefined) this.#oldest = call
    else this.#newest.next = call
    return (this.#newest = call)
  }

  #expire (call: TimedCall, storeIsSilent: boolean): void {
    call.abandoned = true
    this.remove(call)
    call.expire(storeIsSilent)
  }

  /** The timer's own clock. */
  #listened (now: number): number {
    return this.#listenedMs + Math.min(now - this.#tickedAt, 2 * this.#tickMs)
  }

  /** Node runs timers before I/O, so a tick straight from the timer would miss replies that have arrived. */
  readonly #tickAfterIo = (): void => { networkClock.setImmediate(this.#tick) }

  readonly #tick = (): void => {
    const now = networkClock.now()
    const listened = this.#listenedMs = this.#listened(now)
    this.#tickedAt = now
    const overdueIfStartedBy = now - MAX_TIMEOUTS * this.#timeoutMs

    for (const call of this.#moved) if (call.startedAt <= overdueIfStartedBy) this.#expire(call, false)
    for (let call = this.#oldest; call !== undefined; call = this.#oldest) {
      const leftMs = call.quietSince + this.#timeoutMs - listened
      const storeIsSilent = this.#answeredAt <= call.quietSince
      if (leftMs > 0 && call.startedAt > overdueIfStartedBy) {
        const silentMs = listened - Math.max(this.#answeredAt, call.quietSince)
        if (silentMs >= this.#timeoutMs / 2) this.#onHalfTimeout(call.key)
        this.#timer = networkClock.setTimeout(this.#tickAfterIo, Math.min(this.#tickMs, Math.ceil(leftMs)))
        return
      }
      this.#expire(call, storeIsSilent && leftMs <= 0)
    }
    this.#timer = undefined
  }
}
