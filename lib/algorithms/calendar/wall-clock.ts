// A wall time is what a zone's clocks show, written as if it were UTC.
import { getOrInsert } from '../../maps.ts'
import { refined } from '../../schema.ts'

export const HOUR = 3_600_000
export const DAY = 24 * HOUR

const OFFSET = /GMT(?:(\D)(\d+):(\d+)(?::(\d+))?)?$/
/** Such as BST, which Intl takes for Bangladesh, or EST, which has no summer time. The exceptions are unambiguous. */
const ABBREVIATION = /^(?!gmt|uct|[cemw]et)[a-z]{2}t$/i

export type WallClock = ReturnType<typeof createWallClock>

export const timeZone =
  refined("an IANA time zone, such as 'Europe/Paris', and no abbreviation, which can mean several zones", isTimeZone)

/** Making a formatter takes as long as a hundred decisions. Without regard to case there are some 600 names. */
const clocks = new Map<string, WallClock>()

export function wallClockOf (timeZone: string): WallClock {
  return getOrInsert(clocks, timeZone.toLowerCase(), () => createWallClock(timeZone))
}

function isTimeZone (value: unknown): boolean {
  // A name starts with a letter. Only some versions of Node take an offset such as '+01:00'.
  if (typeof value !== 'string' || !/^[a-z]/i.test(value) || ABBREVIATION.test(value)) return false
  try {
    return Boolean(wallClockOf(value))
  } catch {
    return false
  }
}

function createWallClock (timeZone: string) {
  const formatter = new Intl.DateTimeFormat('en-US', { timeZone, timeZoneName: 'longOffset' })

  /** How far the clocks are ahead of UTC. */
  function offsetAt (instant: number): number {
    const [, sign, hours = 0, minutes = 0, seconds = 0] = OFFSET.exec(formatter.format(instant))!
    return (sign === '+' ? 1000 : -1000) * (Number(hours) * 3600 + Number(minutes) * 60 + Number(seconds))
  }

  return {
    offsetAt,

    /** The first instant at which the clocks show `wallTime`. One that they skip comes as much later as they jump. */
    instantOf (wallTime: number): number {
      const before = offsetAt(wallTime - DAY)
      if (offsetAt(wallTime - before) === before) return wallTime - before
      const after = offsetAt(wallTime + DAY)
      return wallTime - (offsetAt(wallTime - after) === after ? after : before)
    }
  }
}
