// What a check works with: two limiters on one store, which stand for two processes.
import assert from 'node:assert/strict'
import { randomUUID } from 'node:crypto'
import type { AcquireResult, Limiter } from '../../types/limiter.ts'
import type { LimiterPolicy, MaybePromise } from '../../types/policy.ts'
import { Store } from '../../types/store.ts'
import { createLimiter } from '../limiter/create-limiter.ts'
import { BackendStore } from '../stores/backend/backend-store.ts'
import { MemoryStore } from '../stores/memory/memory-store.ts'
import { lasting } from './policies.ts'

export type MakeStore = () => MaybePromise<Store>
export type Checks = Record<string, (fleet: Fleet) => Promise<void>>

/** A process of the fleet. Its assertions are about the fleet's own policy and key, unless they name others. */
export interface Member {
  readonly limiter: Limiter<unknown>
  /** Calls `tryAcquire`, and asserts the given fields of the result. */
  expect (
    fields: Partial<AcquireResult>, call?: { cost?: number, key?: string, policies?: string[] }
  ): Promise<AcquireResult>
  expectRemaining (remaining: number, of?: { policy?: string, key?: string }): Promise<void>
}

export class Fleet {
  /** Unique, as `policy` is, so that checks can run side by side and on data that earlier runs left. */
  readonly key = randomUUID()
  readonly policy = `check-${this.key}`
  readonly #limiters: Array<Limiter<unknown>> = []
  #stores: Store[] = []
  #failure: Error | undefined

  get isInMemory (): boolean {
    return this.#stores[0] instanceof MemoryStore
  }

  async connect (makeStore: MakeStore): Promise<void> {
    const [first, second] = this.#stores = [await makeStore(), await makeStore()]
    assert.ok(first instanceof Store, 'makeStore must give a store, such as createStore(backend)')

    const [one, other] = this.start(lasting(1))
    await one.limiter.tryAcquire(this.policy, 'sharing')
    const { remaining } = await other.limiter.peek(this.policy, 'sharing')
    await one.limiter.reset(this.policy, 'sharing')
    // Calls race only between two stores on the same data.
    if (remaining > 0 || second === first) {
      this.#stores[1] = first instanceof BackendStore ? first.inAnotherProcess() : first
    }
  }

  /** Two new processes. They remember no refusal and have no fallback, so only the store can answer. */
  start (policy: LimiterPolicy, others?: Record<string, LimiterPolicy>, overrides = false): Member[] {
    const hear = ({ err }: { err?: Error }): void => { this.#failure ??= err }
    const logger = { info: hear, warn: hear, error: hear }
    const policies = { [this.policy]: policy, ...others }
    return this.#stores.map(store =>
      this.#memberOf(createLimiter({ store, policies, overrides, logger, onStoreError: 'reject' })))
  }

  /** Fails after any store error. That explains any other fault, and an expected refusal may have hidden it. */
  async close (): Promise<void> {
    await Promise.all(this.#limiters.map(limiter => limiter.close()))
    assert.ok(this.#failure === undefined, 'the store failed, took longer than its timeout, or gave back a value ' +
      `other than the one that was written: ${this.#failure?.message}`)
  }

  #memberOf (limiter: Limiter<unknown>): Member {
    this.#limiters.push(limiter)
    return {
      limiter,
      expect: async (fields, { cost, key = this.key, policies = [this.policy] } = {}) => {
        const result = await limiter.tryAcquire(policies, key, { cost })
        assert.deepEqual(Object.fromEntries(Object.entries(result).filter(([name]) => name in fields)), fields)
        return result
      },
      expectRemaining: async (expected, { policy = this.policy, key = this.key } = {}) => {
        const { remaining } = await limiter.peek(policy, key)
        assert.equal(remaining, expected, `${JSON.stringify(key)} has ${remaining} left, but should have ${expected}`)
      }
    }
  }
}

export function expectBetween (value: number | undefined, least: number, most = Infinity): void {
  assert.ok(value! >= least && value! <= most, `the wait is ${value} ms, but should be from ${least} to ${most}`)
}
