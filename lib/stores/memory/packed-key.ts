import { ipv4ToNumber, numberToIPv4 } from '../../addresses.ts'

/** Most keys are IPv4 addresses. As small integers they take no memory of their own. */
export type PackedKey = number | string

export const pack = (key: string): PackedKey => ipv4ToNumber(key) ?? key

export const unpack = (key: PackedKey): string => typeof key === 'string' ? key : numberToIPv4(key)
