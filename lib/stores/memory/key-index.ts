import type { PackedKey } from './packed-key.ts'

const SHARDS = 64
/** Keys that share a prefix differ towards their end. */
const CHARACTERS_HASHED = 6

/** The slot of each key. A Map stops the process while it rehashes all of its keys, so they are spread over many. */
export class KeyIndex {
  readonly #shards = new Array<Map<PackedKey, number> | undefined>(SHARDS)

  get (key: PackedKey): number | undefined {
    return this.#shards[shardOf(key)]?.get(key)
  }

  set (key: PackedKey, slot: number): void {
    (this.#shards[shardOf(key)] ??= new Map()).set(key, slot)
  }

  delete (key: PackedKey): void {
    this.#shards[shardOf(key)]?.delete(key)
  }
}

function shardOf (key: PackedKey): number {
  if (typeof key === 'number') return (key ^ key >> 8) & (SHARDS - 1)
  let hash = 0
  for (let index = Math.max(0, key.length - CHARACTERS_HASHED); index < key.length; index++) hash = hash * 11 + key.charCodeAt(index)
  return hash & (SHARDS - 1)
}
