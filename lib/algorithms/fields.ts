// The fields that several algorithms have.
import { toMilliseconds } from '../duration.ts'
import { callback, duration, dynamic, fieldsOf, oneOf, wholeNumber } from '../schema.ts'
import type { Limits, Values } from './algorithm.ts'

export const max = dynamic(wholeNumber(0))
export const timeWindow = dynamic(duration)
export const queue = fieldsOf({
  max: wholeNumber(0),
  order: oneOf('oldest-first', 'newest-first'),
  maxWait: duration,
  priority: callback
}, ['max'])

/** For an algorithm whose charges can be refunded. */
export const countedFields = { max, queue, countWhen: callback }
export const windowFields = { ...countedFields, timeWindow }

export const windowLimits = ({ max, timeWindow }: Values): Limits => ({ max, windowMs: toMilliseconds(timeWindow!) })
