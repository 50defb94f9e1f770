import { ignore } from '../../maybe-async.ts'
import { after } from '../../timer.ts'

/** A request that is admitted, for a turn that has yet to begin. */
export interface Booking {
  start (): void
  /** The limiter closes first. */
  cancel (): void
}

/** The bookings of one queue. None starts ahead of one that was made earlier. */
export class Bookings {
  readonly #due: Array<{ readonly at: number, readonly booking: Booking }> = []
  readonly #keepsAlive: boolean
  readonly #onEmpty: () => void
  #cancelTimer: () => void = ignore

  constructor (keepsAlive: boolean, onEmpty: () => void) {
    this.#keepsAlive = keepsAlive
    this.#onEmpty = onEmpty
  }

  get isEmpty (): boolean {
    return this.#due.length === 0
  }

  add (delayMs: number, booking: Booking): void {
    const now = Date.now()
    if (this.#due.push({ at: now + delayMs, booking }) === 1) this.#startUpTo(now)
  }

  cancelAll (): void {
    this.#cancelTimer()
    for (const { booking } of this.#due.splice(0)) booking.cancel()
    this.#onEmpty()
  }

  /** `dueAt` has come, even if the clock has been set back since. */
  #startUpTo (dueAt: number): void {
    const due = this.#due
    const now = Math.max(dueAt, Date.now())
    while (due.length > 0 && due[0].at <= now) due.shift()!.booking.start()
    if (due.length === 0) return this.#onEmpty()
    const [{ at }] = due
    this.#cancelTimer = after(at - now, () => this.#startUpTo(at), { unref: !this.#keepsAlive })
  }
}
