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
  connection: Connection, names: string[], change: StoreChange, call: Call
): Promise<void> {
  for (;;) {
    const [time, ...texts] = (await connection.run(readTexts, names, [], call)).map(String)
    if (call.abandoned) throw new Error('Redis did not answer in time')
    const now = Number(time)
    const writes = change(texts.map(text => text || null), now)
    if (writes.length === 0) return

    const index = writes.find(({ key }) => key === names[0])!
    const pages = writes.filter(write => write !== index)
    const args = [texts[0], index.value!, ...pages.flatMap(({ value, expiresAt }) =>
      [value ?? '', expiresAt > now + MAX_DURATION_MS ? '' : String(expiresAt)])]
    // Each round trip has the whole timeout.
    call.restartTimeout?.()
    const [swapped] = await connection.run(swapPages, [index, ...pages].map(({ key }) => key), args, call)
    if (Number(swapped) === 1) return
    call.restartTimeout?.()
    await sleep(Math.random() * BACK_OFF_MS)
  }
}
