import type { StoreChange } from '../../../types/store.ts'
import { MAX_DURATION_MS } from '../../duration.ts'
import { sleep } from '../../network-clock.ts'
import type { Call } from '../store.ts'
import type { Connection } from './connection.ts'
import { readTexts, swapPages } from './lua/sources.js'

/** Writers that collide each wait up to this long, so that they do not meet again. */
const BACK_OFF_MS = 4

/**
 * Reads the index and pages of overrides, and writes them by compare-and-swap. In a write, `names` starts with the
 * index. Only the stamps of the pages written are compared: every write changes the index, so if that were compared
 * whole, a distant writer would never win against a near one.
 */
export async function updateOverrides (
  connection: Connection, names: string[], change: StoreChange, call?: Call
): Promise<void> {
  const keysOf = (names: string[]): string[] => names.map(name => connection.prefix + name)
  for (;;) {
    const [time, ...texts] = (await connection.run(readTexts, keysOf(names), [], call)).map(String)
    if (call?.abandoned) throw new Error('Redis did not answer in time')
    const now = Number(time)
    const writes = change(texts.map(text => text || null), now)
    if (writes.length === 0) return

    const [index] = names
    const stampRead = stampsIn(texts[0])
    const newStamp = stampsIn(writes.find(({ key }) => key === index)!.value!)
    const pages = writes.filter(({ key }) => key !== index)
    const args = pages.flatMap(({ key, value, expiresAt }) => {
      const page = key.slice(key.lastIndexOf(':') + 1)
      const expiry = expiresAt > now + MAX_DURATION_MS ? '' : String(expiresAt)
      return [page, stampRead(page), newStamp(page), value ?? '', expiry]
    })
    // Each round trip has the whole timeout.
    call?.restartTimeout?.()
    const [swapped] = await connection.run(swapPages, keysOf([index, ...pages.map(({ key }) => key)]), args, call)
    if (Number(swapped) === 1) return
    call?.restartTimeout?.()
    await sleep(Math.random() * BACK_OFF_MS)
  }
}

/** Reads an index as `swapPages` does: what is missing or spoilt is ''. */
function stampsIn (index: string): (page: string) => string {
  try {
    const stamps = index.startsWith('{') ? JSON.parse(index) : {}
    return page => typeof stamps[page] === 'string' ? stamps[page] : ''
  } catch {
    return () => ''
  }
}
