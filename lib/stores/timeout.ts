import { networkClock } from '../network-clock.ts'

/** Time is counted in this many ticks, so that a stall of this process uses up only one. */
const TICKS = 10

/** Settles as `promise` does, or as `onTimeout` does if `timeoutMs` pass first. */
export function withTimeout<Result> (
  promise: Promise<Result>, timeoutMs: number, onTimeout: () => Result | Promise<Result>, { unref = false } = {}
): Promise<Result> {
  return new Promise((resolve, reject) => {
    let ticks = 0
    const timer = networkClock.setInterval(() => {
      if (++ticks < TICKS) return
      networkClock.clearInterval(timer)
      resolve(onTimeout())
    }, timeoutMs / TICKS)
    if (unref) timer.unref()
    promise.finally(() => networkClock.clearInterval(timer)).then(resolve, reject)
  })
}
