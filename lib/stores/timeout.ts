import { networkClock } from '../network-clock.ts'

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
