import { mock } from 'node:test'
import { setImmediate as nextTurn } from 'node:timers/promises'

/** Far ahead, so that a real Redis does not expire keys whose expiry was set on this clock. A Monday, 00:00 UTC. */
export const START = Date.UTC(2080, 0, 1)

export async function turns (count = 4) {
  while (count-- > 0) await nextTurn()
}

/** Fakes `Date` and `setTimeout` until the test ends. `settle` resolves when no work is under way. */
export function fakeTime (t, { now = START, settle = turns } = {}) {
  mock.timers.enable({ apis: ['Date', 'setTimeout'], now })
  const dueTimes = new Set()
  const fakeSetTimeout = globalThis.setTimeout
  globalThis.setTimeout = (callback, delay, ...args) => {
    dueTimes.add(Date.now() + Math.ceil(delay))
    return fakeSetTimeout(callback, delay, ...args)
  }
  const restore = () => mock.timers.reset()
  t.teardown(restore)

  return {
    settle,
    restore,
    /** Milliseconds since the start. */
    elapsed: () => Date.now() - now,
    /** Moves the clock, also backwards, without running timers. */
    set: time => mock.timers.setTime(time),
    /** Stops at each timer on the way, and lets what it started finish. */
    async advance (milliseconds) {
      const target = Date.now() + milliseconds
      await settle()
      do {
        const next = Math.max(Date.now(), Math.min(target, ...dueTimes))
        for (const time of dueTimes) if (time <= next) dueTimes.delete(time)
        mock.timers.tick(next - Date.now())
        await settle()
      } while (Date.now() < target)
    }
  }
}
