// The fields that several algorithms have.
import { toMilliseconds } from '../duration.ts'
import {
  callback, duration, dynamic, fieldsOf, number, oneOf, refined, toWhole, wholeNumber, type Schema
} from '../schema.ts'
import type { Limits, Values } from './algorithm.ts'

const roundedDown = (value: unknown): unknown => typeof value === 'number' ? Math.floor(value) : value

/** A function may compute a fraction, as a third of a plan's limit is, or give `Infinity` for no limit. */
export function maxUpTo (largest?: number): Schema {
  const count = wholeNumber(0, largest)
  const infinity = refined('Infinity', value => value === Infinity)
  return dynamic(count, { ...count, anyOf: [count, infinity], convert: value => roundedDown(toWhole(value)) })
}

export const max = maxUpTo()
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
