// One socket or signal can cover thousands of calls, and Node warns of more than ten listeners.
import type { Cancel } from './timer.ts'

const callbacksOf = new WeakMap<object, Set<() => void>>()

const callEach = (callbacks: Set<() => void>) => callbacks.forEach(callback => callback())

/**
 * Adds a callback to the one listener of `source`, which `listen` sets up the first time. Gives a function that removes
 * the callback.
 */
export function shareListener (
  source: object, callback: () => void, listen: (listener: () => void) => void
): Cancel {
  const callbacks = callbacksOf.get(source) ?? new Set()
  // A closure would keep the first callback, and so its request, for as long as the source lives.
  if (!callbacksOf.has(source)) listen(callEach.bind(null, callbacks))
  callbacksOf.set(source, callbacks.add(callback))
  return () => callbacks.delete(callback)
}
