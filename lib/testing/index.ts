// fastify-limiter/testing: checks of what a store can get wrong, through the public API. The algorithms are the
// limiter's own, so they are not tested again here.
import type { MaybePromise } from '../../types/policy.ts'
import type { Store } from '../../types/store.ts'
import { contentionChecks } from './contention.ts'
import { Fleet } from './fleet.ts'
import { storageChecks } from './storage.ts'

export type MakeStore = () => MaybePromise<Store>

export interface StoreCheck {
  name: string
  run: () => Promise<void>
}

/**
 * The checks that every store must pass, for any test runner: `run` rejects if the store fails one.
 *
 * `makeStore` is called twice for each check. Let it give stores on the same data, as two processes would have,
 * and with a `timeout` of many seconds, since any store error fails the check. The checks run in real time and
 * use keys of their own, so the data need not be empty and they may run side by side.
 */
export function storeConformance (makeStore: MakeStore): StoreCheck[] {
  return Object.entries({ ...storageChecks, ...contentionChecks }).map(([name, check]) => ({
    name,
    async run () {
      const fleet = new Fleet(await makeStore(), await makeStore())
      try {
        await check(fleet)
      } finally {
        await fleet.close()
      }
    }
  }))
}
