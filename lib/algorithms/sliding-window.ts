import { wholeNumber } from '../schema.ts'
import type { Rate, Values } from './algorithm.ts'
import { windowFields, windowLimits } from './fields.ts'
import { stampedLog, type Log } from './sliding-log.ts'

const MAX_SEGMENTS = 1000

export interface Segmented {
  readonly segments: number
}

/** .NET's sliding window: a log in which each charge counts from the start of its segment. */
export const slidingWindow: Rate<Log, Segmented> = {
  name: 'sliding-window',
  fields: { ...windowFields, segments: wholeNumber(1, MAX_SEGMENTS) },
  limits: (values: Values & Partial<Segmented>) => ({ ...windowLimits(values), segments: values.segments ?? 10 }),

  ...stampedLog<Segmented>((since, { windowMs, segments }, now) => {
    const segment = Math.floor((now - since) * segments / windowMs)
    return since + Math.ceil(segment * windowMs / segments)
  })
}
