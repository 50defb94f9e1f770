import type { Algorithm } from './algorithm.ts'
import { calendarWindow } from './calendar-window.ts'
import { concurrency } from './concurrency.ts'
import { fixedWindow } from './fixed-window.ts'
import { leakyBucket } from './leaky-bucket.ts'
import { slidingCounter } from './sliding-counter.ts'
import { slidingLog } from './sliding-log.ts'
import { slidingWindow } from './sliding-window.ts'
import { tokenBucket } from './token-bucket.ts'

export const algorithms: Readonly<Record<string, Algorithm>> = Object.fromEntries([
  fixedWindow,
  slidingWindow,
  slidingLog,
  slidingCounter,
  tokenBucket,
  leakyBucket,
  concurrency,
  calendarWindow
].map(each => [each.name, each]))
