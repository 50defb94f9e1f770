// The fields that several algorithms have.
import { toMilliseconds } from '../duration.ts'
import { withoutNoise } from '../numbers.ts'
import { callback, duration, dynamic, fieldsOf, number, oneOf, refined, toNumber, wholeNumber } from '../schema.ts'
import type { Limits, Values } from './algorithm.ts'

/** A function may compute a fraction, as a third of a plan's limit is, or give `Infinity` for no limit. */
const computedMax = refined(
  'a whole number, 0 or more, or Infinity',
  value => value === Infinity || (Number.isSafeInteger(value) && (value as number) >= 0),
  { minimum: 0, maximum: Number.MAX_SAFE_INTEGER, convert: value => roundedDown(withoutNoise(toNumber(value))) }
)
const roundedDown = (value: unknown): unknown => typeof value === 'number' ? Math.floor(value) : value

export const max = dynamic(wholeNumber(0), computedMax)
export const timeWindow = dynamic(duration)
export const priority = number('a number')
export const weight = number('a number above 0', { exclusiveMinimum: 0 })
export const tenant = refined('text, a number or nothing', value =>
  value === null || ['undefined', 'string', 'bigint'].includes(typeof value) || Number.isFinite(value))
export const queue = fieldsOf({
  max: wholeNumber(0),
  order: oneOf('oldest-first', 'newest-first'),
  maxWait: duration,
  priority: callback,
  fairBy: callback,
  weight: dynamic(weight)
}, ['max'])

/** For an algorithm whose charges can be refunded. */
export const countedFields = { max, queue, countWhen: callback }
export const windowFields = { ...countedFields, timeWindow }

export const windowLimits = ({ max, timeWindow }: Values): Limits => ({ max, windowMs: toMilliseconds(timeWindow!) })
