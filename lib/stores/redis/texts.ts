import { createHash } from 'node:crypto'
import type { StoreChange } from '../../../types/store.ts'
import { MAX_DURATION_MS } from '../../duration.ts'
import { sleep } from '../../network-clock.ts'
import type { Call } from '../store.ts'
import type { Connection } from './connection.ts'
import { readScript, swapScript } from './lua/upkeep.ts'

/** Writers that collide each wait up to this long, so that they do not meet again. */
const BACK_OFF_MS = 4

/** A read-modify-write of text, by compare-and-swap. That is too slow for counts, but right for what seldom changes. */
export async function updateTexts (
  connection: Connection, names: string[], change: StoreChange, call?: Call
): Promise<void> {
  const keys = names.map(name => connection.prefix + name)
  for (;;) {
    const [time, ...texts] = (await connection.run(readScript, keys, [], call)).map(String)
    if (call?.abandoned) throw new Error('Redis did not answer in time')
    const now = Number(time)
    const writes = change(texts.map(text => text || null), now)
    if (writes.length === 0) return

    const args = names.flatMap((name, index) => {
      const write = writes.find(({ key }) => key === name)
      const expiry = write === undefined ? '' : write.expiresAt > now + MAX_DURATION_MS ? '0' : String(write.expiresAt)
      return [createHash('sha1').update(texts[index]).digest('hex'), write?.value ?? '', expiry]
    })
    const [swapped] = await connection.run(swapScript, keys, args, call)
    if (Number(swapped) === 1) return
    await sleep(Math.random() * BACK_OFF_MS)
  }
}
