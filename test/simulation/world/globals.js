// Puts every clock, timer and source of chance that lib can reach under the simulator's control.
// It is imported ahead of lib, and only in the simulator's own thread.
import crypto from 'node:crypto'
import { syncBuiltinESMExports } from 'node:module'
import { networkClock } from '#lib/network-clock.js'
import { context, IMMEDIATES, TIMERS } from './event-loop.js'

/** A full hour, at which calendar windows end. */
const FULL_HOUR = Date.UTC(2080, 0, 1)
export const epochOf = ({ hourEndsAt }) => FULL_HOUR - hourEndsAt

let state = 1
/** The Park-Miller generator. */
const random = () => (state = state * 48271 % 2147483647) / 2147483647

Math.random = random
crypto.randomInt = limit => Math.floor(random() * limit)
crypto.randomBytes = length => Buffer.from(Array.from({ length }, () => random() * 256))
syncBuiltinESMExports()

class Timer {
  #loop
  #task
  #hasRef = true

  constructor (loop, phase, delayMs, callback, repeats) {
    const start = () => {
      this.#task = loop.add(delayMs, phase, () => {
        if (repeats) start()
        callback()
      })
      this.#task.describe = () => `${repeats ? 'an interval' : 'a timeout'} of ${delayMs} ms: ${callback}`
    }
    this.#loop = loop
    this.refresh = () => {
      this.close()
      start()
      return this
    }
    start()
  }

  close () { this.#loop.cancel(this.#task) }
  hasRef () { return this.#hasRef }
  ref () { return this.#setRef(true) }
  unref () { return this.#setRef(false) }

  #setRef (hasRef) {
    this.#hasRef = hasRef
    return this
  }
}

export function useVirtualTime (loop, epoch) {
  state = 1
  const now = () => {
    loop.countStep()
    return loop.now
  }
  const start = repeats => (callback, delayMs, ...args) =>
    new Timer(loop, TIMERS, delayMs >= 1 ? Math.trunc(delayMs) : 1, args.length > 0 ? () => callback(...args) : callback, repeats)
  const clear = timer => timer?.close()
  const timers = {
    setTimeout: start(false),
    setInterval: start(true),
    setImmediate: (callback, ...args) => new Timer(loop, IMMEDIATES, 0, () => callback(...args), false),
    clearTimeout: clear,
    clearInterval: clear,
    clearImmediate: clear
  }
  Object.assign(globalThis, timers)
  Object.assign(networkClock, timers, { now, origin: epoch })
  performance.now = now
  Date.now = () => Math.floor(epoch + now() + (context.getStore()?.host.clockOffsetMs ?? 0))
}
