import { randomInt } from 'node:crypto'

/** Most keys are IPv4 addresses. As small integers they take no memory beside their place in a Map. */
export type PackedKey = number | string

const DOT = 46
const ZERO = 48
// V8 hashes integers without a seed, so unmasked addresses could be chosen to collide.
const MASK = randomInt(2 ** 32) | 0

export function pack (key: string): PackedKey {
  let address = 0
  let octet = -1
  let dots = 0
  for (let index = 0; index < key.length; index++) {
    const code = key.charCodeAt(index)
    if (code === DOT && octet >= 0) {
      address = address << 8 | octet
      octet = -1
      dots++
    } else {
      const digit = code - ZERO
      // No leading zeros: '01' and '1' are different keys.
      if (digit < 0 || digit > 9 || octet === 0) return key
      octet = octet < 0 ? digit : octet * 10 + digit
      if (octet > 255) return key
    }
  }
  return dots === 3 && octet >= 0 ? (address << 8 | octet) ^ MASK : key
}

export function unpack (key: PackedKey): string {
  return typeof key === 'string' ? key : [24, 16, 8, 0].map(shift => (key ^ MASK) >>> shift & 255).join('.')
}
