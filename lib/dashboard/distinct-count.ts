import { crc32 } from 'node:zlib'

/** The standard error is 0.83 over the root of this, or 0.9%. */
const REGISTERS = 8192
/** Over four standard errors. */
export const PRECISION = 0.04

/** A CRC alone would keep the patterns of numbered keys. */
function mixed (bits: number): number {
  for (const factor of [0x9e3779b1, 0x85ebca77, 0xc2b2ae3d]) bits = Math.imul(bits ^ bits >>> 15, factor)
  return bits ^ bits >>> 15
}

/** Counts different pairs of a key and a number in a fixed space: a HyperLogLog, read with the martingale estimator. */
export class DistinctCount {
  estimate = 0
  readonly #ranks = new Uint8Array(REGISTERS)
  /** The chance that a new pair raises a register. Each pair that does stands for all those that did not. */
  #chance = 1

  add (key: string, number: number): void {
    const hash = crc32(key)
    const register = mixed(hash + mixed(number)) & REGISTERS - 1
    const rank = Math.clz32(mixed(mixed(hash) ^ ~number)) + 1
    if (rank <= this.#ranks[register]) return
    this.estimate += 1 / this.#chance
    this.#chance -= (2 ** -this.#ranks[register] - 2 ** -rank) / REGISTERS
    this.#ranks[register] = rank
  }
}
