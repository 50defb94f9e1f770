import type { PeriodAt, Span } from '../../algorithms/calendar/calendar.ts'
import type { Claim } from '../claim.ts'

const HOUR_MS = 3_600_000

/**
 * `Date.now()`, so that fake timers work, with its backward steps taken out, so that a step locks nobody out.
 * A jump forward that undoes such a step is taken out too, or a clock that swings would mint quota.
 */
export class Clock {
  #last = 0
  /** How far this clock is ahead of the wall clock. */
  ahead = 0
  /** The size of the last step back, and this clock's time when it came. */
  #lastStep = 0
  #steppedAt = 0
  /** Where the wall clock stood before a step back, or before several that come to less than an hour. */
  #cameFrom = 0
  /** `performance.now()` at the last reading while ahead, which tells a jump from time that has passed. */
  #readAt = 0

  now (): number {
    const wall = Date.now()
    return (this.#last = this.ahead === 0 && wall >= this.#last ? wall : this.#corrected(wall))
  }

  /** The claims with their calendars shifted onto this clock, so that periods end when the wall clock says. */
  aligned (claims: readonly Claim[]): readonly Claim[] {
    return this.ahead === 0 ? claims : claims.map(this.#withShiftedCalendar)
  }

  readonly #withShiftedCalendar = (claim: Claim): Claim => {
    const { periodAt, isShifted } = claim.rule as { periodAt?: PeriodAt, isShifted?: true }
    // A refund comes with the claim of its decision.
    if (periodAt === undefined || isShifted) return claim
    const rule = { ...claim.rule, periodAt: (time: number) => this.#shifted(periodAt, time), isShifted: true }
    return { ...claim, rule }
  }

  #shifted (periodAt: PeriodAt, time: number): Span {
    const ahead = this.ahead
    const landedAt = this.#steppedAt - ahead
    const landedIn = periodAt(landedAt)
    const cameFrom = periodAt(this.#cameFrom)
    // The charges from before the step stay in this period. A step back into the one before does not start it afresh.
    const kept = cameFrom[0] === landedIn[1] ? cameFrom : landedIn
    if (time - ahead < kept[1]) return [kept[0], kept[1] + ahead]
    const [start, end] = periodAt(time - ahead)
    return [start + ahead, end + ahead]
  }

  #corrected (wall: number): number {
    // By how much the wall clock has moved, and by how much more than real time.
    const gained = wall + this.ahead - this.#last
    const jumped = gained - Math.floor(performance.now() - this.#readAt)
    this.#readAt = performance.now()
    if (gained < 0) {
      this.#cameFrom = Math.max(this.#cameFrom < wall + HOUR_MS ? this.#cameFrom : 0, wall - gained)
      this.#lastStep = -gained
      this.ahead -= gained
      this.#steppedAt = this.#last
    } else if (jumped >= this.#lastStep / 2) {
      // This jump undoes the last step back. A much smaller one is a fake timer's tick, and counts as time.
      this.ahead -= Math.min(this.ahead, jumped)
    }
    return wall + this.ahead
  }
}
