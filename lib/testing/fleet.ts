import assert from 'node:assert/strict'
import { randomUUID } from 'node:crypto'
import type { Limiter } from '../../types/limiter.ts'
import type { LimiterPolicy, MaybePromise } from '../../types/policy.ts'
import { Store } from '../../types/store.ts'
import { show } from '../errors.ts'
import { createLimiter } from '../limiter/create-limiter.ts'
import { BackendStore } from '../stores/backend/backend-store.ts'
import { SharedStore } from '../stores/shared-store.ts'
import { UnreadableKeyError } from '../stores/store-errors.ts'

export type MakeStore = () => MaybePromise<Store>
export type Checks = Record<string, (fleet: Fleet) => Promise<void>>

type Pair<Member> = [Member, Member]

/** Stands for two processes on one store, for the length of one check. */
export class Fleet {
  /** No other check uses a key that starts with this. */
  readonly key = randomUUID()
  /** For a check that goes through a whole policy. No other check has a policy whose name starts with this. */
  readonly policy = `check-${this.key}`
  readonly #limiters: Array<Limiter<unknown>> = []
  #stores: Store[] = []
  #failure: Error | undefined

  /** Whether the store outlives a process that uses it. */
  get external (): boolean {
    return this.#stores[0] instanceof SharedStore
  }

  async connect (makeStore: MakeStore): Promise<void> {
    this.#stores = [await makeStore(), await makeStore()]
    for (const store of this.#stores) {
      assert.ok(store instanceof Store,
        `makeStore gave ${show(store)}, but must give a store, such as createStore(backend)`)
    }

    const [one, other] = this.limiters({ sharing: { max: 1, timeWindow: '1 hour' } })
    await one.tryAcquire('sharing', this.key)
    const [first] = this.#stores
    // Stores with data of their own cannot contend, so both limiters get the data of the first.
    if ((await other.peek('sharing', this.key)).remaining > 0 || this.#stores[1] === first) {
      this.#stores[1] = first instanceof BackendStore ? first.inAnotherProcess() : first
    }
  }

  /** New limiters, which remember no refusal and have no fallback, so that only the store can answer. */
  limiters (policies: Record<string, LimiterPolicy>, { overrides = false } = {}): Pair<Limiter<unknown>> {
    const hear = ({ err }: { err?: Error }): void => { this.#failure ??= err }
    const logger = { info: hear, warn: hear, error: hear }
    const options = { policies, overrides, logger, onStoreError: 'reject' } as const
    const pair = this.#stores.map(store => createLimiter({ ...options, store }))
    this.#limiters.push(...pair)
    return pair as Pair<Limiter<unknown>>
  }

  /** Fails after any store error. That explains any other fault, and an expected refusal may have hidden it. */
  async close (): Promise<void> {
    await Promise.all(this.#limiters.map(limiter => limiter.close()))
    if (this.#failure === undefined) return
    assert.fail(this.#failure instanceof UnreadableKeyError
      ? 'the store gave back a value other than the one that was written'
      : `the store failed, or took longer than its timeout: ${this.#failure.message}`)
  }
}
