import { ignore } from '../../maybe-async.ts'
import type { WhenGone } from '../queue/waiter.ts'

// One signal often covers a whole job's calls, and Node warns of more than ten listeners.
const callbacksOf = new WeakMap<AbortSignal, Set<() => void>>()

export function whenAborted (signal: AbortSignal | undefined): WhenGone {
  return leave => {
    if (signal?.aborted) leave()
    if (signal === undefined || signal.aborted) return ignore
    if (!callbacksOf.has(signal)) {
      callbacksOf.set(signal, new Set())
      signal.addEventListener('abort', onAbort, { once: true })
    }
    const callbacks = callbacksOf.get(signal)!.add(leave)
    return () => callbacks.delete(leave)
  }
}

function onAbort (this: AbortSignal): void {
  for (const callback of callbacksOf.get(this)!) callback()
}

/** Rejects with the signal's reason as soon as it aborts. */
export function untilAborted<Value> (promise: PromiseLike<Value>, signal?: AbortSignal): PromiseLike<Value> {
  if (signal === undefined) return promise
  return new Promise((resolve, reject) => {
    const stop = whenAborted(signal)(() => reject(signal.reason))
    Promise.resolve(promise).then(resolve, reject).finally(stop)
  })
}
