import type { MaybePromise } from '../../types/policy.ts'
import { isPromise } from '../maybe-async.ts'
import { networkClock } from '../network-clock.ts'
import { SilenceError } from './store-errors.ts'

/** A new connection may take longer than `timeout`, so a store that is silent at first is given this long. */
export const FIRST_ANSWER_MS = 2000

/** Settles as `probe` does, but repeats one that meets silence. */
export function firstAnswer (
  probe: () => MaybePromise<unknown>, giveUpAt = networkClock.now() + FIRST_ANSWER_MS
): MaybePromise<unknown> {
  const answer = probe()
  if (!isPromise(answer)) return answer
  return answer.then(undefined, error => {
    if (error instanceof SilenceError && networkClock.now() < giveUpAt) return firstAnswer(probe, giveUpAt)
    throw error
  })
}
