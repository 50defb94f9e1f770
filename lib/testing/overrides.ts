// Overrides are text that a store keeps beside the counts. Each check clears its own.
import assert from 'node:assert/strict'
import type { Limiter } from '../../types/limiter.ts'
import { expectRemaining } from './expect.ts'
import type { Checks, Fleet } from './fleet.ts'
import { lasting, LONG } from './policies.ts'

const limitersOf = (fleet: Fleet): Array<Limiter<unknown>> =>
  fleet.limiters({ [fleet.policy]: lasting('fixed-window', 5) }, { overrides: true })

const overriddenKeys = async (limiter: Limiter<unknown>, policy: string): Promise<unknown[]> =>
  (await limiter.overrides(policy)).map(({ key }) => key)

export const overrideChecks: Checks = {
  async 'an override reaches a process that starts later, until it is cleared' (fleet) {
    const { policy } = fleet
    const key = 'caf\u00e9 \u{1f6a6}'
    const [one] = limitersOf(fleet)
    // Without a duration, its expiry is far in the future.
    await one.override(policy, { max: 50 }, { key })
    const [, later] = limitersOf(fleet)
    await expectRemaining(later, policy, key, 50)
    assert.deepEqual(await overriddenKeys(later, policy), [key])

    await later.clearOverride(policy, { key })
    assert.deepEqual(await overriddenKeys(one, policy), [])
    await expectRemaining(one, policy, key, 5)
  },

  async 'no override is lost under contention' (fleet) {
    const { policy } = fleet
    const limiters = limitersOf(fleet)
    const keys = Array.from({ length: 40 }, (_, index) => `key ${index}`).sort()
    const duration = LONG
    await Promise.all(keys.map((key, index) => limiters[index % 2].override(policy, { max: 9 }, { key, duration })))
    const found = await overriddenKeys(limitersOf(fleet)[0], policy)
    assert.equal(found.length, keys.length, `${found.length} of ${keys.length} simultaneous overrides were kept`)

    await Promise.all(keys.map((key, index) => limiters[index % 2].clearOverride(policy, { key })))
    assert.deepEqual(await overriddenKeys(limiters[0], policy), [])
  }
}
