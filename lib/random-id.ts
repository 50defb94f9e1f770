import { randomBytes } from 'node:crypto'

/** Eight characters, as a mark in Redis has room for. */
export const randomId = (): string => randomBytes(6).toString('base64url')
