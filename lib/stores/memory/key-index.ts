import { randomInt } from 'node:crypto'
import type { PackedKey } from './packed-key.ts'

const SHARD_BITS = 6
/** So that nobody can choose keys that all fall into one shard. */
const SEED = randomInt(2 ** 31)
const GOLDEN_RATIO = 0x9e3779b1

/** The row of each key. A Map stops the process while it rehashes all of its keys, so they are spread over many. */
export class KeyIndex {
  readonly #shards = new Array<Map<PackedKey, number> | undefined>(2 ** SHARD_BITS).fill(undefined)

  get (key: PackedKey): number | undefined {
    return this.#shards[shardOf(key)]?.get(key)
  }

  set (key: PackedKey, row: number): void {
    (this.#shards[shardOf(key)] ??= new Map()).set(key, row)
  }

  delete (key: PackedKey): void {
    this.#shards[shardOf(key)]?.delete(key)
  }
}

/** Every character counts, since keys may all begin alike, or end alike. */
export function shardOf (key: PackedKey): number {
  let hash = SEED
  if (typeof key === 'number') hash ^= key
  else for (let index = 0; index < key.length; index++) hash = Math.imul(hash ^ key.charCodeAt(index), GOLDEN_RATIO)
  return Math.imul(hash ^ hash >>> 16, GOLDEN_RATIO) >>> 32 - SHARD_BITS
}
