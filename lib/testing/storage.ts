// What databases tend to get wrong: writes dropped, keys compared loosely, text cut short, bad expiries, rows skipped.
import assert from 'node:assert/strict'
import { setTimeout as sleep } from 'node:timers/promises'
import type { Limiter } from '../../types/limiter.ts'
import type { LimiterError } from '../errors.ts'
import { DAY_MS, lasting, slots, type Checks } from './fleet.ts'

/** Keys that a store is given as they are. Databases ignore case or a last space, or read these as patterns. */
const ODD_KEYS = ['a', 'A', 'a ', '%', '_', '*', '[a]', "'", '"', '\\', ',', '.', '/', ':', '$1', 'x'.repeat(128)]
/** More than a page of most databases' clients. */
const MANY_KEYS = 1200
const KEYS_AT_ONCE = 20
const SHORT_MS = 150

/** A backend without `keys(prefix)` passes the checks of it, since only `list` and `resetAll` need it. */
const canList = (limiter: Limiter<unknown>, policy: string): Promise<boolean> =>
  limiter.list(policy).then(Boolean, (error: LimiterError) => error.code !== 'FST_LIMITER_NO_KEY_LISTING')

export const storageChecks: Checks = {
  async 'several policies are charged all or nothing, and reset deletes a key' (fleet) {
    const { policy, key } = fleet
    const pair = fleet.start(lasting(9), { narrow: lasting(1) })
    for (const limiter of pair) await limiter.tryAcquire([policy, 'narrow'], key)
    await fleet.expectRemaining(8)
    await fleet.expectRemaining(0, 'narrow')
    await pair[0].reset(policy, key)
    await fleet.expectRemaining(9)
  },

  async 'odd keys, and policies with long names, each have a budget of their own' (fleet) {
    const [policy, twin] = ['1', '2'].map(ending => fleet.policy.padEnd(63, 'p') + ending)
    // The algorithm's name is part of a stored key, and this is as long as any.
    const limit = { algorithm: 'sliding-counter', max: 5, timeWindow: DAY_MS } as const
    const [limiter] = fleet.start(limit, { [policy]: limit, [twin]: limit })
    for (const key of ODD_KEYS) await limiter.tryAcquire(policy, key)
    for (const key of ODD_KEYS) {
      await fleet.expectRemaining(4, policy, key)
      await fleet.expectRemaining(5, twin, key)
    }
  },

  async 'a value of many kilobytes is kept whole' (fleet) {
    // Each process's slots are an entry of the value.
    const limiters = Array.from({ length: 150 }, () => fleet.start(slots(300))).flat()
    await Promise.all(limiters.map(limiter => limiter.tryAcquire(fleet.policy, fleet.key)))
    await fleet.expectRemaining(0)
  },

  async "the store's clock counts milliseconds" (fleet) {
    const { policy, key } = fleet
    const [limiter] = fleet.start(lasting(5))
    const start = performance.now()
    await limiter.tryAcquire(policy, key)
    await sleep(SHORT_MS)
    const { resetMs } = await limiter.peek(policy, key)
    const passedMs = DAY_MS - resetMs
    // The bounds are wide, since they need only catch a wrong unit, and must hold on a slow machine.
    assert.ok(passedMs > SHORT_MS / 2 && passedMs < 2 * (performance.now() - start),
      `${passedMs} ms passed in the store during a sleep of ${SHORT_MS}: does its clock count milliseconds?`)
  },

  async 'a later write moves the expiry of a key' (fleet) {
    const { policy, key } = fleet
    const [limiter] = fleet.start({ max: 5, timeWindow: SHORT_MS })
    await limiter.tryAcquire(policy, key)
    await limiter.block(policy, key, DAY_MS)
    await sleep(3 * SHORT_MS)
    await fleet.expectRemaining(0)
  },

  // Without a duration, an override expires far in the future. Its value also holds text that is not ASCII.
  async 'an override reaches a process that starts later' (fleet) {
    const { policy } = fleet
    const key = 'caf\u00e9 \u{1f6a6}'
    const [limiter] = fleet.start(lasting(5), {}, true)
    await limiter.override(policy, { max: 50 }, { key })
    fleet.start(lasting(5), {}, true)
    await fleet.expectRemaining(50, policy, key)
    await limiter.clearOverride(policy, { key })
  },

  async 'keys, if there is one, gives every key of a large policy' (fleet) {
    const { policy } = fleet
    const [one, other] = fleet.start(lasting(5))
    if (!await canList(one, policy)) return
    for (let first = 0; first < MANY_KEYS; first += KEYS_AT_ONCE) {
      await Promise.all(Array.from({ length: KEYS_AT_ONCE }, (_, next) => one.tryAcquire(policy, first + next)))
    }
    const { length } = await other.list(policy, { limit: 2 * MANY_KEYS })
    assert.equal(length, MANY_KEYS, `list found ${length} of ${MANY_KEYS} keys`)

    await other.resetAll(policy)
    assert.deepEqual(await other.list(policy), [], 'resetAll left keys behind: does keys page by an offset?')
  },

  async 'keys, if there is one, gives odd names as they were written' (fleet) {
    const { policy } = fleet
    const neighbour = `${policy}.2`
    const [one, other] = fleet.start(lasting(50), { [neighbour]: lasting(50) })
    if (!await canList(one, policy)) return
    // `list` gives the heaviest first.
    for (const [index, key] of ODD_KEYS.entries()) await one.tryAcquire(policy, key, { cost: 50 - index })
    await one.tryAcquire(neighbour, fleet.key)

    assert.deepEqual((await other.list(policy)).map(({ key }) => key), ODD_KEYS)
    await other.resetAll(policy)
    await fleet.expectRemaining(49, neighbour)
  }
}
