// What databases tend to get wrong: keys compared loosely, long text cut short, large numbers wrapped, rows skipped.
import assert from 'node:assert/strict'
import type { LimiterError } from '../errors.ts'
import { expectBetween, type Checks, type Fleet, type Member } from './fleet.ts'
import { DAY_MS, lasting } from './policies.ts'

/** Keys that a store is given as they are. Databases ignore case or a last space, or read these as patterns. */
const ODD_KEYS = ['a', 'A', 'a ', '%', '_', '*', '[a]', "'", '"', '\\', ',', '.', '/', ':', '$1', 'x'.repeat(128)]
/** Keys that the limiter may have to escape or hash. */
const ODDER_KEYS = ['{a}', '\0', '\n', '\u00e9', 'e\u0301', '\u{1f6a6}', '\ud800', 'x'.repeat(5000), 'x'.repeat(5001)]
/** More than a page of most databases' clients. */
const MANY_KEYS = 1200
const KEYS_AT_ONCE = 20

/** A backend without `keys(prefix)` passes the checks of it, since only `list` and `resetAll` need it. */
async function canList ({ limiter }: Member, { policy }: Fleet): Promise<boolean> {
  try {
    return Boolean(await limiter.list(policy))
  } catch (error) {
    if ((error as LimiterError).code === 'FST_LIMITER_NO_KEY_LISTING') return false
    throw error
  }
}

export const storageChecks: Checks = {
  async 'odd keys each have a budget of their own' (fleet) {
    const [one, other] = fleet.start(lasting(100))
    const keys = [...ODD_KEYS, ...ODDER_KEYS]
    for (const key of keys) await one.limiter.tryAcquire(fleet.policy, key)
    for (const key of keys) await other.expectRemaining(99, { key })
  },

  async 'policies with long names each have a budget of their own' (fleet) {
    const [policy, twin] = ['1', '2'].map(ending => ending.padStart(64, 'p'))
    const key = fleet.key.padEnd(128, 'x')
    const limit = lasting(5, 'sliding-counter')
    const [one, other] = fleet.start(limit, { [policy]: limit, [twin]: limit })
    await one.limiter.tryAcquire(policy, key)
    await other.expectRemaining(4, { policy, key })
    await other.expectRemaining(5, { policy: twin, key })
  },

  async 'a value of many kilobytes is kept whole' (fleet) {
    // Each process's slots are an entry of the value.
    const members = Array.from({ length: 150 }, () => fleet.start(lasting(300, 'concurrency'))).flat()
    const held = await Promise.all(members.map(member => member.expect({ allowed: true })))
    await members[0].expectRemaining(0)
    await Promise.all(held.map(({ release }) => release()))
    await members[0].expectRemaining(300)
  },

  async 'a large count in a long window is kept exactly' (fleet) {
    const [one, other] = fleet.start({ max: 1e12, timeWindow: 400 * DAY_MS })
    await one.expect({ allowed: true }, { cost: 1e12 - 2 })
    const { resetMs } = await other.expect({ remaining: 1 })
    expectBetween(resetMs, 399 * DAY_MS, 400 * DAY_MS)
    await one.limiter.reset(fleet.policy, fleet.key)
  },

  async 'an override reaches a process that starts later, until it is cleared' (fleet) {
    const { policy } = fleet
    const key = 'caf\u00e9 \u{1f6a6}'
    const [one] = fleet.start(lasting(5), {}, true)
    // Without a duration, its expiry is far in the future.
    await one.limiter.override(policy, { max: 50 }, { key })
    const [, later] = fleet.start(lasting(5), {}, true)
    await later.expectRemaining(50, { key })
    const [listed] = await later.limiter.overrides(policy)
    assert.equal(listed.key, key)

    await later.limiter.clearOverride(policy, { key })
    assert.deepEqual(await one.limiter.overrides(policy), [])
  },

  async 'keys, if there is one, gives every key of a large policy' (fleet) {
    const { policy } = fleet
    const [one, { limiter }] = fleet.start(lasting(5))
    if (!await canList(one, fleet)) return
    for (let first = 0; first < MANY_KEYS; first += KEYS_AT_ONCE) {
      await Promise.all(Array.from({ length: KEYS_AT_ONCE }, (_, next) => one.limiter.tryAcquire(policy, first + next)))
    }
    const { length } = await limiter.list(policy, { limit: 2 * MANY_KEYS })
    assert.equal(length, MANY_KEYS, `list found ${length} of ${MANY_KEYS} keys`)

    await limiter.resetAll(policy)
    assert.deepEqual(await limiter.list(policy), [], 'resetAll left keys behind: does keys page by an offset?')
  },

  async 'keys, if there is one, gives odd names as they were written' (fleet) {
    const { policy } = fleet
    const neighbour = `${policy}.2`
    const [one, { limiter }] = fleet.start(lasting(50), { [neighbour]: lasting(50) })
    if (!await canList(one, fleet)) return
    // `list` gives the heaviest first.
    for (const [index, key] of ODD_KEYS.entries()) await one.limiter.tryAcquire(policy, key, { cost: 50 - index })
    await limiter.tryAcquire(neighbour, fleet.key)

    assert.deepEqual((await limiter.list(policy)).map(({ key }) => key), ODD_KEYS)
    await limiter.resetAll(policy)
    await one.expectRemaining(49, { policy: neighbour })
  }
}
