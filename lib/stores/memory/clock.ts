import type { Calendar } from '../../algorithms/calendar.ts'

/** `Date.now()` with its backward steps taken out, so that fake timers work and a step locks nobody out. */
export class Clock {
  #last = 0
  #ahead = 0
  #steppedAt = 0

  now (): number {
    const time = Date.now() + this.#ahead
    if (time >= this.#last) return (this.#last = time)
    this.#ahead += this.#last - time
    return (this.#steppedAt = this.#last)
  }

  /** The calendar on this clock, so that its boundaries stay where the wall clock has them. */
  align (calendar: Calendar): Calendar {
    const ahead = this.#ahead
    const steppedAt = this.#steppedAt
    if (ahead === 0) return calendar
    return {
      periodAt (time) {
        const [start, end] = calendar.periodAt(time - ahead)
        // The period in which the step landed keeps the charges from before it.
        return [start + ahead <= steppedAt ? start : start + ahead, end + ahead]
      }
    }
  }
}
