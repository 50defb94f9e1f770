import { mock } from 'node:test'
import { setImmediate as nextTurn } from 'node:timers/promises'

const realClearTimeout = globalThis.clearTimeout

/** Far ahead, so that a real Redis does not expire keys whose expiry was set on this clock. A Monday, 00:00 UTC. */
export const START = Date.UTC(2080, 0, 1)

export async function turns (count = 4) {
  while (count-- > 0) await nextTurn()
}

/** Fakes `Date` and `setTimeout` until the test ends. `settle` resolves when no work is under way. */
export function fakeTime (t, { now = START, settle = turns } = {}) {
  mock.timers.enable({ apis: ['Date', 'setTimeout'], now })
  const dueTimes = new Map()
  const { setTimeout: fakeSetTimeout, clearTimeout: fakeClearTimeout } = globalThis
  globalThis.setTimeout = (callback, delay = 0, ...args) => {
    const timer = fakeSetTimeout(() => {
      dueTimes.delete(timer)
      callback(...args)
    }, delay)
    dueTimes.set(timer, Date.now() + Math.ceil(delay))
    return timer
  }
  // Node 20 drops some other timer when asked to clear one that is over.
  globalThis.clearTimeout = timer => dueTimes.delete(timer) ? fakeClearTimeout(timer) : realClearTimeout(timer)
  const restore = () => mock.timers.reset()
  t.teardown(restore)

  return {
    settle,
    restore,
    /** Milliseconds since the start. */
    elapsed: () => Date.now() - now,
    /** How many timers are set. */
    pending: () => dueTimes.size,
    /** Moves the clock, also backwards, without running timers. */
    set: time => mock.timers.setTime(time),
    /** Stops at each timer on the way, and lets what it started finish. */
    async advance (milliseconds) {
      const target = Date.now() + milliseconds
      await settle()
      do {
        const next = Math.max(Date.now(), Math.min(target, ...dueTimes.values()))
        mock.timers.tick(next - Date.now())
        await settle()
      } while (Date.now() < target)
    }
  }
}
