import type { MaybePromise } from '../../../types/policy.ts'
import type { Place } from '../../algorithms/algorithm.ts'
import { all, andThen, isPromise } from '../../maybe-async.ts'
import { NO_QUEUE } from '../../stores/claim.ts'
import { after } from '../../timer.ts'
import type { Decisions, PolicyDecision } from '../policy.ts'
import type { Waiter } from './waiter.ts'

const MAX_BATCH_SIZE = 1024
/** Reservations are made this many round trips ahead: one to get there, and two to spare. */
const ROUND_TRIPS_AHEAD = 3
const MAX_LEAD_MS = 250
/** A policy's async function that takes longer is slow, and the waiter goes by its earlier answer. */
const SLOW_LOOKUP_MS = 100

export interface RetryHost {
  /** Asks the store again for all of a waiter's claims. `place` is for the claim whose queue it waits in. */
  retry (waiter: Waiter, place: Place): MaybePromise<Decisions>
}

/** Sends the retry batches of one queue, and learns how large and how early those must be to keep the full rate. */
export class Retries {
  /** How many waiters the next batch takes. */
  size = 1
  readonly #host
  readonly #onNewLimits
  /** The slowest of the store's recent answers. */
  #roundTripMs = 0
  #wasAsync = false
  #areLookupsSlow = false

  constructor (host: RetryHost, onNewLimits: () => void) {
    this.#host = host
    this.#onNewLimits = onNewLimits
  }

  /** Gives each waiter's decisions. It never fails, and is synchronous if the store and the policies' functions are. */
  send (waiters: readonly Waiter[]): MaybePromise<Decisions[]> {
    const answers = andThen(this.#renew(waiters), () => {
      const sentAt = Date.now()
      return andThen(this.#ask(waiters), answers => {
        this.#roundTripMs = Math.max(Date.now() - sentAt, 0.9 * this.#roundTripMs)
        return answers
      })
    })
    this.#wasAsync = isPromise(answers)
    return answers
  }

  /**
   * Sets the next batch's size: enough waiters for the quota in sight, and else it doubles while all are served and
   * halves while few are. `wasOvertaken` says that the store admitted a waiter behind one that must go on waiting.
   */
  resize (served: number, wasOvertaken: boolean, last: PolicyDecision | undefined): void {
    const inSight = last === undefined ? 0 : Math.floor(this.#quotaInSight(last) / Math.max(1, last.claim.cost))
    // The same batch would be admitted out of order again, and each roll-back wakes the queue.
    const isAlone = wasOvertaken || !this.#wasAsync
    this.size = isAlone ? 1 : Math.min(MAX_BATCH_SIZE, Math.max(2 * served + 1, inSight + 1, this.size >> 1))
  }

  /** When to retry after this decision. `Infinity` for a waiter that fits, but is held back by `Moves`. */
  delayFor ({ status, waitMs, claim: { rule } }: PolicyDecision): number {
    return status === 'fits' ? Infinity : Math.max(1, waitMs - (rule.algorithm.startIn ? this.#leadMs : 0))
  }

  /** How far ahead to reserve, where the algorithm allows that. */
  get #leadMs (): number {
    return this.#wasAsync ? Math.min(MAX_LEAD_MS, Math.floor(ROUND_TRIPS_AHEAD * this.#roundTripMs)) : 0
  }

  /** What is left now, and what one batch can reserve. A leaky bucket's `remaining` is only room to wait. */
  #quotaInSight ({ status, remaining, claim: { policy, rule } }: PolicyDecision): number {
    const { algorithm, values, max, windowMs } = rule
    const left = status === 'fits' && !policy.queue!.isInStore ? remaining : 0
    return algorithm.startIn === undefined ? left : left + this.#leadMs * (values.refill ?? max) / windowMs
  }

  /** Gets the limits of the moment. After one slow lookup the queue waits for none, until they are quick again. */
  #renew (waiters: readonly Waiter[]): MaybePromise<void> {
    const lookups = waiters.flatMap(waiter => waiter.renewClaims() ?? [])
    if (lookups.length === 0) return
    const startedAt = Date.now()
    const renewed = new Promise<void>(resolve => {
      const cancelTimeout = after(SLOW_LOOKUP_MS, () => {
        this.#areLookupsSlow = true
        resolve()
      }, { unref: true })
      Promise.all(lookups).then(changes => {
        if (this.#areLookupsSlow && changes.includes(true)) this.#onNewLimits()
        this.#areLookupsSlow = Date.now() - startedAt >= SLOW_LOOKUP_MS
        resolve(cancelTimeout())
      })
    })
    return this.#areLookupsSlow ? undefined : renewed
  }

  /**
   * All go in one synchronous run, which a store decides in order and at one instant. Each must fit the largest cost
   * so far, so that none is admitted behind one that has to wait.
   */
  #ask (waiters: readonly Waiter[]): MaybePromise<Decisions[]> {
    const leadMs = this.#leadMs
    let largestCost = 0
    return all(waiters.map(waiter => {
      if (waiter.isDone) return []
      const demand = largestCost > waiter.cost ? largestCost : 0
      largestCost = demand || waiter.cost
      return this.#host.retry(waiter, { ...NO_QUEUE, mayWait: true, isOwnQueue: true, demand, leadMs })
    }))
  }
}
