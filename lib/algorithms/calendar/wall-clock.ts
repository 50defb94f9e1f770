// A wall time is what a zone's clocks show, written as if it were UTC.

export const HOUR = 3_600_000
export const DAY = 24 * HOUR

const OFFSET = /GMT(?:(\D)(\d+):(\d+)(?::(\d+))?)?$/

export interface WallClock {
  wallTime (instant: number): number
  /** The first instant at which the clocks show `wallTime`. One that they skip comes as much later as they jump. */
  instantOf (wallTime: number): number
}

/** Making a formatter takes as long as a hundred decisions. */
const clocks = new Map<string, WallClock>()

export function wallClockOf (timeZone: string): WallClock {
  if (!clocks.has(timeZone)) clocks.set(timeZone, createWallClock(timeZone))
  return clocks.get(timeZone)!
}

export function isTimeZone (value: unknown): boolean {
  try {
    return typeof value === 'string' && Boolean(wallClockOf(value))
  } catch {
    return false
  }
}

function createWallClock (timeZone: string): WallClock {
  const formatter = new Intl.DateTimeFormat('en-US', { timeZone, timeZoneName: 'longOffset' })

  function offsetAt (instant: number): number {
    const [, sign, hours = 0, minutes = 0, seconds = 0] = OFFSET.exec(formatter.format(instant))!
    return (sign === '+' ? 1000 : -1000) * (Number(hours) * 3600 + Number(minutes) * 60 + Number(seconds))
  }

  return {
    wallTime: instant => instant + offsetAt(instant),

    instantOf (wallTime) {
      const before = offsetAt(wallTime - DAY)
      if (offsetAt(wallTime - before) === before) return wallTime - before
      const after = offsetAt(wallTime + DAY)
      return wallTime - (offsetAt(wallTime - after) === after ? after : before)
    }
  }
}
