// The fields that several algorithms have.
import * as Type from 'typebox/type'
import { toMilliseconds } from '../duration.ts'
import { callback, duration, dynamic, fieldsOf, oneOf, refined, wholeNumber, type Schema } from '../schema.ts'
import type { Limits, Values } from './algorithm.ts'

export const max = dynamic(wholeNumber(0))
export const timeWindow = dynamic(duration)
export const priority = Type.Number({ description: 'a number' }) as Schema
export const weight = Type.Number({ exclusiveMinimum: 0, description: 'a number above 0' }) as Schema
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
