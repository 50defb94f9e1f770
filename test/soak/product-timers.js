import { createHook } from 'node:async_hooks'
import { fileURLToPath } from 'node:url'

/** A stack names the source where source maps are on. */
const PRODUCT = ['../../dist/', '../../lib/'].map(folder => fileURLToPath(new URL(folder, import.meta.url)))

/** Gives a function that lists where the limiter made each timer that is still set. Node's own list omits the unreferenced. */
export function watchProductTimers () {
  const live = new Map()
  let seenAny = false
  createHook({
    init (id, type) {
      if (type !== 'Timeout') return
      const frames = new Error().stack.split('\n').slice(2)
      const maker = frames[frames.findIndex(frame => /at (setTimeout|setInterval) /.test(frame)) + 1]
      if (!PRODUCT.some(folder => maker?.includes(folder))) return
      live.set(id, maker.trim())
      seenAny = true
    },
    destroy: id => live.delete(id)
  }).enable()
  return () => seenAny ? [...live.values()] : ['anywhere would go unseen, as none has been seen yet']
}
