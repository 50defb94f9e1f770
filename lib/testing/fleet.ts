// What a check works with: two limiters on one store, which stand for two processes.
import assert from 'node:assert/strict'
import { randomUUID } from 'node:crypto'
import type { Limiter } from '../../types/limiter.ts'
import type { LimiterPolicy } from '../../types/policy.ts'
import { Store } from '../../types/store.ts'
import { createLimiter } from '../limiter/create-limiter.ts'
import { BackendStore } from '../stores/backend/backend-store.ts'

export type Checks = Record<string, (fleet: Fleet) => Promise<void>>

/** No check lasts this long, however slow the machine. */
export const DAY_MS = 86_400_000

/** A policy under which no quota comes back by itself during a check. */
export const lasting = (max: number): LimiterPolicy => ({ max, timeWindow: DAY_MS })

/** No lease expires during a check. */
export const slots = (max: number): LimiterPolicy => ({ algorithm: 'concurrency', max, leaseTime: DAY_MS })

export class Fleet {
  /** Unique, as `policy` is, so that checks can run side by side and on data that earlier runs left. */
  readonly key: string = randomUUID()
  readonly policy = `check-${this.key}`
  readonly #limiters: Array<Limiter<unknown>> = []
  readonly #stores
  #failure: Error | undefined

  constructor (first: Store, second: Store) {
    assert.ok(first instanceof Store, 'makeStore must give a store, such as createStore(backend)')
    // One store runs its calls in turn, so they race only between two.
    this.#stores = [first, first instanceof BackendStore && second === first ? first.inAnotherProcess() : second]
  }

  /** Two new processes. They remember no refusal and have no fallback, so only the store can answer. */
  start (policy: LimiterPolicy, others?: Record<string, LimiterPolicy>, overrides = false): Array<Limiter<unknown>> {
    const hear = ({ err }: { err?: Error }): void => { this.#failure ??= err }
    const logger = { info: hear, warn: hear, error: hear }
    const policies = { [this.policy]: policy, ...others }
    const pair = this.#stores.map(store =>
      createLimiter({ store, policies, overrides, logger, onStoreError: 'reject' }))
    this.#limiters.push(...pair)
    return pair
  }

  /** Asks the process that was started last. So a check writes through the first of a pair, and the other reads. */
  async expectRemaining (expected: number, policy = this.policy, key = this.key): Promise<void> {
    const { remaining } = await this.#limiters.at(-1)!.peek(policy, key)
    assert.equal(remaining, expected, `${JSON.stringify(key)} has ${remaining} left, but should have ${expected}`)
  }

  /** Fails after any store error. That explains any other fault, and an expected refusal may have hidden it. */
  async close (): Promise<void> {
    await Promise.all(this.#limiters.map(limiter => limiter.close()))
    assert.ok(this.#failure === undefined, 'the store failed, took longer than its timeout, or gave back a value ' +
      `other than the one that was written: ${this.#failure?.message}`)
  }
}
