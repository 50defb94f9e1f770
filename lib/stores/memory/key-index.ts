import { randomInt } from 'node:crypto'
import type { PackedKey } from './packed-key.ts'

export const NO_ROW = -1

const SHARD_BITS = 6
const SHARDS = 2 ** SHARD_BITS
const FIRST_CAPACITY = 8
/** Random for each process, so that clients cannot choose keys that collide. */
const SEED = randomInt(2 ** 31)

function mixed (bits: number): number {
  const product = Math.imul(bits, 0x9e3779b1)
  return product ^ product >>> 15
}

/** Distinct numbers get distinct hashes. Text is hashed whole, since keys often share their start or their end. */
function hashOf (key: PackedKey): number {
  let hash = SEED
  if (typeof key === 'number') hash = mixed(hash ^ key)
  else for (let index = 0; index < key.length; index++) hash = mixed(hash ^ key.charCodeAt(index))
  return mixed(hash + SEED | 0)
}

/** Numbers have shards of their own, where equal hashes mean equal keys, so a look-up need not read the key. */
export const shardOf = (key: PackedKey, hash = hashOf(key)): number =>
  (hash >>> 32 - SHARD_BITS) + (typeof key === 'number' ? SHARDS : 0)

/**
 * The row of each key: a hash table with linear probing, in many shards. A Map is slower to find a
 * key among many, and stops the process while it rehashes all of them.
 */
export class KeyIndex {
  readonly #rows: { keyOf (row: number): PackedKey }
  /** Pairs of a hash and its row plus 1, so that 0 marks a free pair. At most three quarters are in use. */
  readonly #shards = new Array<Int32Array>(2 * SHARDS).fill(new Int32Array(2))
  readonly #sizes = new Int32Array(2 * SHARDS)

  constructor (rows: { keyOf (row: number): PackedKey }) {
    this.#rows = rows
  }

  get (key: PackedKey): number {
    const hash = hashOf(key)
    const pairs = this.#shards[shardOf(key, hash)]
    for (let at = homeOf(hash, pairs); pairs[at + 1] !== 0; at = after(at, pairs)) {
      const row = pairs[at + 1] - 1
      if (pairs[at] === hash && (typeof key === 'number' || this.#rows.keyOf(row) === key)) return row
    }
    return NO_ROW
  }

  /** The key must not be in the index yet. */
  add (key: PackedKey, row: number): void {
    const hash = hashOf(key)
    const shard = shardOf(key, hash)
    if (++this.#sizes[shard] * 8 > this.#shards[shard].length * 3) this.#shards[shard] = grown(this.#shards[shard])
    insert(this.#shards[shard], hash, row + 1)
  }

  delete (key: PackedKey, row: number): void {
    const hash = hashOf(key)
    const pairs = this.#shards[shardOf(key, hash)]
    this.#sizes[shardOf(key, hash)]--
    let gap = homeOf(hash, pairs)
    while (pairs[gap + 1] !== row + 1) gap = after(gap, pairs)
    // Each later pair whose search would pass the gap moves into it, so that no search ends too soon.
    for (let at = after(gap, pairs); pairs[at + 1] !== 0; at = after(at, pairs)) {
      if (distance(homeOf(pairs[at], pairs), at, pairs) < distance(gap, at, pairs)) continue
      pairs[gap] = pairs[at]
      pairs[gap + 1] = pairs[at + 1]
      gap = at
    }
    pairs[gap + 1] = 0
  }
}

const homeOf = (hash: number, pairs: Int32Array): number => hash << 1 & pairs.length - 1
const after = (at: number, pairs: Int32Array): number => at + 2 & pairs.length - 1
const distance = (from: number, to: number, pairs: Int32Array): number => to - from & pairs.length - 1

function insert (pairs: Int32Array, hash: number, value: number): void {
  let at = homeOf(hash, pairs)
  while (pairs[at + 1] !== 0) at = after(at, pairs)
  pairs[at] = hash
  pairs[at + 1] = value
}

function grown (pairs: Int32Array): Int32Array {
  const larger = new Int32Array(2 * Math.max(FIRST_CAPACITY, pairs.length))
  for (let at = 0; at < pairs.length; at += 2) if (pairs[at + 1] !== 0) insert(larger, pairs[at], pairs[at + 1])
  return larger
}
