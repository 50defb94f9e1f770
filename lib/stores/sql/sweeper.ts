import { networkClock } from '../../network-clock.ts'

const FIRST_STEP_MS = 1000
/** Longer than a pg.Pool keeps an idle connection by default, so sweeping does not hold one open. */
const IDLE_MS = 15_000
const BETWEEN_STEPS_MS = 25
const ROWS_PER_STEP = 50
const MOST_ROWS_PER_STEP = 1000

/**
 * Deletes expired rows in steps so small that requests hardly notice. A step grows by the rows that were added since
 * the last one, so that a flood of new keys cannot outrun it.
 */
export class Sweeper {
  readonly #deleteExpired: (limit: number) => Promise<number>
  #timer: NodeJS.Timeout | undefined
  #addedRows = 0

  constructor (deleteExpired: (limit: number) => Promise<number>) {
    this.#deleteExpired = deleteExpired
  }

  start (): void {
    this.#stepIn(FIRST_STEP_MS)
  }

  stop (): void {
    networkClock.clearTimeout(this.#timer)
    this.#timer = undefined
  }

  rowAdded (): void {
    this.#addedRows++
  }

  #stepIn (delayMs: number): void {
    const timer = networkClock.setTimeout(async () => {
      const limit = Math.min(ROWS_PER_STEP + this.#addedRows, MOST_ROWS_PER_STEP)
      this.#addedRows = 0
      // A fault of the database fails requests too, which report it.
      const deleted = await this.#deleteExpired(limit).catch(() => 0)
      // Unless it was stopped meanwhile.
      if (this.#timer === timer) this.#stepIn(deleted < limit ? IDLE_MS : BETWEEN_STEPS_MS)
    }, delayMs).unref()
    this.#timer = timer
  }
}
