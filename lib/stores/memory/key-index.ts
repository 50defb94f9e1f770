import { randomInt } from 'node:crypto'
import { ipv4ToNumber, numberToIPv4 } from '../../addresses.ts'

/** Most keys are IPv4 addresses. As small integers they take no memory of their own. */
export type PackedKey = number | string

export const pack = (key: string): PackedKey => ipv4ToNumber(key) ?? key
export const unpack = (key: PackedKey): string => typeof key === 'string' ? key : numberToIPv4(key)

export const NO_ROW = -1

/** Random for each process, so that clients cannot choose keys that collide. */
const SEED = randomInt(2 ** 31)

function mixed (bits: number): number {
  const product = Math.imul(bits, 0x9e3779b1)
  return product ^ product >>> 15
}

/** Text is hashed whole, since keys often share their start or their end. */
export function hashOf (key: PackedKey): number {
  let hash = SEED
  if (typeof key === 'number') hash = mixed(hash ^ key)
  else for (let index = 0; index < key.length; index++) hash = mixed(hash ^ key.charCodeAt(index))
  return mixed(hash + SEED | 0)
}

/**
 * The row of each key: a hash table with linear probing. A Map is slower to find a key among many, and stops the
 * process for many times as long when it grows.
 */
export class KeyIndex {
  /** The key of each row. */
  readonly #keys
  /** Pairs of a hash and its row plus 1, so that 0 marks a free pair. At most three quarters are in use. */
  #pairs: Int32Array = new Int32Array(2)
  #size = 0

  constructor (keys: readonly PackedKey[]) {
    this.#keys = keys
  }

  get (key: PackedKey): number {
    const hash = hashOf(key)
    const pairs = this.#pairs
    for (let at = homeOf(hash, pairs); pairs[at + 1] !== 0; at = after(at, pairs)) {
      const row = pairs[at + 1] - 1
      if (pairs[at] === hash && this.#keys[row] === key) return row
    }
    return NO_ROW
  }

  /** The key must not be in the index yet. */
  add (key: PackedKey, row: number): void {
    if (++this.#size * 8 > this.#pairs.length * 3) this.#pairs = grown(this.#pairs)
    insert(this.#pairs, hashOf(key), row + 1)
  }

  delete (key: PackedKey, row: number): void {
    const pairs = this.#pairs
    this.#size--
    let gap = homeOf(hashOf(key), pairs)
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

/** Where the search for a hash begins. Positions wrap around, since the length is a power of two. */
const homeOf = (hash: number, pairs: Int32Array) => hash << 1 & pairs.length - 1
const after = (at: number, pairs: Int32Array) => at + 2 & pairs.length - 1
const distance = (from: number, to: number, pairs: Int32Array) => to - from & pairs.length - 1

function insert (pairs: Int32Array, hash: number, value: number): void {
  let at = homeOf(hash, pairs)
  while (pairs[at + 1] !== 0) at = after(at, pairs)
  pairs[at] = hash
  pairs[at + 1] = value
}

function grown (pairs: Int32Array): Int32Array {
  const larger = new Int32Array(2 * pairs.length)
  for (let at = 0; at < pairs.length; at += 2) if (pairs[at + 1] !== 0) insert(larger, pairs[at], pairs[at + 1])
  return larger
}
