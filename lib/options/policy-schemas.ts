import type { AlgorithmName } from '../algorithms/registry.ts'
import { boolean, callback, duration, either, nothing, object, oneOf, refined, wholeNumber, type Schema } from './schema.ts'

export const MAX_LOG_LENGTH = 100_000
const MAX_SEGMENTS = 1000
const MAX_ALLOW_LIST_LENGTH = 100_000

const dynamic = (schema: Schema): Schema => either(schema, callback)
const statusCode = wholeNumber(400, 599)
const headerFormat = oneOf('x-ratelimit', 'draft-6', 'draft-11', 'draft-12')

export const cost = dynamic(wholeNumber(0))

const timeZone = refined("an IANA time zone, such as 'Europe/Paris'", value => {
  try {
    return typeof value === 'string' && Boolean(new Intl.DateTimeFormat('en-US', { timeZone: value }))
  } catch {
    return false
  }
})

/** Defaults at the top level, and fields of every policy. */
export const sharedSettings = {
  allowList: either({
    description: `a list of up to ${MAX_ALLOW_LIST_LENGTH} addresses, ranges and keys`,
    type: 'array',
    maxItems: MAX_ALLOW_LIST_LENGTH,
    items: { description: 'an address, a range or a key', type: ['string', 'number'] }
  }, callback, nothing),
  ipv6Subnet: wholeNumber(0, 128),
  onStoreError: oneOf('fallback', 'allow', 'reject')
}

/** Likewise, for the plugin alone. */
export const httpSettings = {
  keyGenerator: callback,
  hook: oneOf('onRequest', 'preParsing', 'preValidation', 'preHandler'),
  statusCode,
  headers: either(headerFormat, { description: 'a list of these', type: 'array', items: headerFormat }, { description: 'false', const: false }),
  problemDetails: boolean,
  onRejected: callback,
  errorResponseBuilder: callback
}

export const commonFields = {
  cost,
  dryRun: boolean,
  block: object({
    duration,
    after: wholeNumber(1),
    extend: boolean,
    factor: { description: 'a number from 1 to 1000', type: 'number', minimum: 1, maximum: 1000 },
    maxDuration: duration,
    statusCode
  }, ['duration'])
}

const max = dynamic(wholeNumber(0))
const timeWindow = dynamic(duration)
const queue = object({ max: wholeNumber(0), order: oneOf('oldest-first', 'newest-first'), maxWait: duration }, ['max'])
const counted = { max, queue, countWhen: callback }

export const algorithmFields: Record<AlgorithmName, Record<string, Schema>> = {
  'fixed-window': { ...counted, timeWindow },
  'sliding-window': { ...counted, timeWindow, segments: wholeNumber(1, MAX_SEGMENTS) },
  'sliding-log': { ...counted, timeWindow, max: dynamic(wholeNumber(0, MAX_LOG_LENGTH)) },
  'sliding-counter': { ...counted, timeWindow },
  'token-bucket': { ...counted, timeWindow, refill: dynamic(wholeNumber(1)), refillMode: oneOf('smooth', 'step') },
  'leaky-bucket': { max, timeWindow, capacity: wholeNumber(0) },
  concurrency: { max, queue, leaseTime: duration },
  'calendar-window': { ...counted, period: oneOf('hour', 'day', 'week', 'month'), timeZone }
}

/** Needed by each algorithm that has them. */
export const REQUIRED_FIELDS = ['max', 'timeWindow', 'period']

export const algorithm = oneOf(...Object.keys(algorithmFields))
