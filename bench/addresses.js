/** One flat string, as a socket gives. */
export const ipv4 = index => [100 + (index >>> 24), index >> 16 & 255, index >> 8 & 255, index & 255].join('.')

export const CLIENTS = Array.from({ length: 10_000 }, (_, index) => ipv4(index))
