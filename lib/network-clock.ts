// Users' fake timers steer windows, queues and leases, which read the global `Date` and `setTimeout`. They cannot
// speed up a network, so a store's timeouts, batching and polling use this clock instead.
import { performance } from 'node:perf_hooks'
import timers from 'node:timers'

/** The real functions, read once at load, before fake timers can patch them. The simulator replaces the members. */
export const networkClock = {
  /** Monotonic milliseconds. */
  now: () => performance.now(),
  /** The time since 1970 at which `now()` was 0. */
  origin: performance.timeOrigin,
  setTimeout: timers.setTimeout,
  clearTimeout: timers.clearTimeout,
  setInterval: timers.setInterval,
  clearInterval: timers.clearInterval,
  setImmediate: timers.setImmediate
}

/** Resolves in the next turn of the event loop, after pending I/O. */
export const nextTurn = (): Promise<void> => new Promise(resolve => networkClock.setImmediate(resolve))

export const sleep = (delayMs: number): Promise<void> =>
  new Promise(resolve => networkClock.setTimeout(resolve, delayMs))

/**
 * Settles as `promise` does, or as `onTimeout` does if `timeoutMs` pass first. Time is counted in `ticks`, so that a
 * stall of this process uses up only one.
 */
export function withTimeout<Result> (
  promise: Promise<Result>, timeoutMs: number, onTimeout: () => Result | Promise<Result>,
  { unref = false, ticks = 10, onTick = (_tick: number) => {} } = {}
): Promise<Result> {
  return new Promise((resolve, reject) => {
    let tick = 0
    const timer = networkClock.setInterval(() => {
      if (++tick < ticks) return onTick(tick)
      networkClock.clearInterval(timer)
      resolve(onTimeout())
    }, timeoutMs / ticks)
    if (unref) timer.unref()
    promise.finally(() => networkClock.clearInterval(timer)).then(resolve, reject)
  })
}
