import { LruMap } from 'toad-cache'
import type { AdaptReason } from '../../../types/limiter.ts'
import { detach } from '../../stores/claim.ts'
import type { Client } from '../client.ts'
import { Learner } from './learner.ts'

/** A key that is dropped starts afresh when it returns. */
const MAX_KEYS = 10_000

/** The limits that one adaptive policy has learnt in this process, by key. It sets no timer. */
export class AdaptiveLimits {
  readonly #learners = new LruMap<Learner>(MAX_KEYS)
  readonly #newLearner

  /** `onChange` hears of each new limit before any request is judged by it. */
  constructor (min: number, onChange: (key: string, limit: number, reason: AdaptReason) => void) {
    // The key is copied, since a slice would keep the whole header that it was cut from.
    this.#newLearner = (key: string, max: number) => new Learner(min, max, onChange.bind(null, structuredClone(key)))
  }

  /** `undefined` unless exactly one key has had calls. */
  get soleLimit (): number | undefined {
    return this.#learners.size === 1 ? this.#learners.get([...this.#learners.keys()][0])!.limit : undefined
  }

  /** Never above `max`, which also bounds what is learnt from now on. */
  limitOf ({ storeKey }: Client, max: number): number {
    return this.#learners.get(storeKey)?.limitAt(Date.now(), max) ?? max
  }

  /** Gives the function to call, once, when the call has finished. */
  started ({ key, storeKey }: Client, max: number, cost: number): (failed: boolean) => void {
    let learner = this.#learners.get(storeKey)
    if (learner === undefined) this.#learners.set(detach(storeKey), learner = this.#newLearner(key, max))
    const call = learner.started(cost, Date.now())
    return failed => learner.finished(call, failed, Date.now())
  }

  /** A request was refused, or had to wait. */
  limited (storeKey: string): void {
    this.#learners.get(storeKey)?.limited()
  }
}
