import { networkClock } from '../network-clock.ts'

/** Settles as `promise` does, or as `onTimeout` does if `timeoutMs` pass first. */
export function withTimeout<Result> (
  promise: Promise<Result>, timeoutMs: number, onTimeout: () => Result | Promise<Result>, { unref = false } = {}
): Promise<Result> {
  return new Promise((resolve, reject) => {
    const timer = networkClock.setTimeout(() => resolve(onTimeout()), timeoutMs)
    if (unref) timer.unref()
    promise.finally(() => networkClock.clearTimeout(timer)).then(resolve, reject)
  })
}
