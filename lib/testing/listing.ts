// The optional `keys(prefix)`. A backend without it passes, since only `list` and `resetAll` need it.
import assert from 'node:assert/strict'
import type { Limiter } from '../../types/limiter.ts'
import { LimiterError } from '../errors.ts'
import { expectRemaining } from './expect.ts'
import type { Checks } from './fleet.ts'
import { lasting, LONG } from './policies.ts'

/** More than a page of most databases' clients. */
const MANY_KEYS = 1200
const KEYS_AT_ONCE = 20

async function canList (limiter: Limiter<unknown>, policy: string): Promise<boolean> {
  try {
    await limiter.list(policy)
    return true
  } catch (error) {
    if (error instanceof LimiterError && error.code === 'FST_LIMITER_NO_KEY_LISTING') return false
    throw error
  }
}

export const listingChecks: Checks = {
  async 'keys, if there is one, gives every key of a large policy' (fleet) {
    const { policy } = fleet
    const [one, other] = fleet.limiters({ [policy]: lasting('fixed-window', 5) })
    if (!await canList(one, policy)) return
    for (let first = 0; first < MANY_KEYS; first += KEYS_AT_ONCE) {
      await Promise.all(Array.from({ length: KEYS_AT_ONCE }, (_, index) => one.tryAcquire(policy, first + index)))
    }
    const { length } = await other.list(policy, { limit: 2 * MANY_KEYS })
    assert.equal(length, MANY_KEYS, `list found ${length} of ${MANY_KEYS} keys`)

    await other.resetAll(policy)
    const left = await one.list(policy)
    assert.equal(left.length, 0, 'resetAll left keys behind: does keys skip some while others are deleted?')
  },

  async 'keys, if there is one, gives odd names as they were written' (fleet) {
    const { policy } = fleet
    const neighbour = `${policy}.2`
    const limit = lasting('fixed-window', 50)
    const [one, other] = fleet.limiters({ [policy]: limit, [neighbour]: limit })
    if (!await canList(one, policy)) return
    const keys = ['a', 'A', 'a ', '%', '_', '*', '[a]', "'", '"', '\\', 'x'.repeat(128)]
    for (const [index, key] of keys.entries()) await one.tryAcquire(policy, key, { cost: keys.length - index })
    await one.tryAcquire(neighbour, 'a')
    await one.block(policy, '%', LONG)

    const listed = async (blocked: boolean): Promise<string[]> =>
      (await other.list(policy, { blocked })).map(({ key }) => key)
    assert.deepEqual(await listed(false), keys)
    assert.deepEqual(await listed(true), ['%'])
    await other.resetAll(policy)
    assert.deepEqual(await listed(false), [])
    await expectRemaining(one, neighbour, 'a', 49)
  }
}
