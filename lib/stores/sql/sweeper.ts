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
export function createSweeper (deleteExpired: (limit: number) => Promise<number>) {
  let timer: NodeJS.Timeout | undefined
  let addedRows = 0

  function stepIn (delayMs: number): void {
    const own = timer = networkClock.setTimeout(async () => {
      const limit = Math.min(ROWS_PER_STEP + addedRows, MOST_ROWS_PER_STEP)
      addedRows = 0
      // A fault of the database fails requests too, which report it.
      const deleted = await deleteExpired(limit).catch(() => 0)
      // Unless it was stopped meanwhile.
      if (timer === own) stepIn(deleted < limit ? IDLE_MS : BETWEEN_STEPS_MS)
    }, delayMs).unref()
  }

  return {
    start: () => stepIn(FIRST_STEP_MS),
    rowAdded: () => addedRows++,
    stop () {
      networkClock.clearTimeout(timer)
      timer = undefined
    }
  }
}
