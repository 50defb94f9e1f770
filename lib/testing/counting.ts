// One call at a time, with no quota coming back by itself.
import { expectBetween, expectRemaining, expectResult } from './expect.ts'
import type { Checks } from './fleet.ts'
import { BURSTING, lasting, LONG, LONG_MS, REFUNDABLE } from './policies.ts'

const HOUR_MS = 3_600_000

export const countingChecks: Checks = {}

for (const algorithm of BURSTING) {
  countingChecks[`${algorithm} admits costs up to its limit, and charges no refusal`] = async fleet => {
    const { key } = fleet
    const [one, other] = fleet.limiters({ limit: lasting(algorithm, 5) })
    await expectResult(one.tryAcquire('limit', key, { cost: 3 }), { allowed: true, remaining: 2 })
    await expectResult(other.tryAcquire('limit', key, { cost: 3 }), { allowed: false, remaining: 2 })
    await expectResult(other.tryAcquire('limit', key, { cost: 2 }), { allowed: true, remaining: 0 })
    const { retryAfterMs } = await expectResult(one.tryAcquire('limit', key), { allowed: false, reason: 'limit' })
    if (algorithm !== 'concurrency') expectBetween('retryAfterMs', retryAfterMs, HOUR_MS, 2 * LONG_MS)
    await expectRemaining(one, 'limit', `${key} of another`, 5)
  }
}

for (const algorithm of REFUNDABLE) {
  countingChecks[`${algorithm} takes refunds, but never more than was spent`] = async fleet => {
    const { key } = fleet
    const [one, other] = fleet.limiters({ limit: lasting(algorithm, 5) })
    await one.tryAcquire('limit', key, { cost: 5 })
    await other.refund('limit', key, 2)
    await expectRemaining(one, 'limit', key, 2)
    await other.refund('limit', key, 10)
    await expectRemaining(one, 'limit', key, 5)
  }
}

Object.assign(countingChecks, {
  async 'leaky-bucket admits one call, and tells the next its turn' (fleet) {
    const [one, other] = fleet.limiters({ limit: lasting('leaky-bucket', 4) })
    await expectResult(one.tryAcquire('limit', fleet.key), { allowed: true })
    const next = await expectResult(other.tryAcquire('limit', fleet.key), { allowed: false, reason: 'limit' })
    expectBetween('retryAfterMs', next.retryAfterMs, LONG_MS / 4 - HOUR_MS, LONG_MS / 4)
  },

  async 'a slot returns once, however often it is released' (fleet) {
    const { key } = fleet
    const [one, other] = fleet.limiters({ slots: lasting('concurrency', 2) })
    const first = await one.tryAcquire('slots', key)
    const second = await other.tryAcquire('slots', key)
    await first.release()
    await first.release()
    await expectRemaining(other, 'slots', key, 1)
    await second.release()
    await expectRemaining(one, 'slots', key, 2)
  },

  async 'several policies are charged all or nothing' (fleet) {
    const { key } = fleet
    const [one, other] = fleet.limiters({
      wide: lasting('sliding-log', 9),
      narrow: lasting('fixed-window', 1),
      slots: lasting('concurrency', 5)
    })
    await expectResult(one.tryAcquire(['wide', 'narrow', 'slots'], key), { allowed: true })
    await expectResult(other.tryAcquire(['slots', 'wide', 'narrow'], key), { allowed: false, policy: 'narrow' })
    await expectRemaining(one, 'wide', key, 8)
    await expectRemaining(one, 'narrow', key, 0)
    await expectRemaining(one, 'slots', key, 4)
  },

  async 'a new limit applies to a live key' (fleet) {
    const [before] = fleet.limiters({ limit: lasting('fixed-window', 2) })
    const [, after] = fleet.limiters({ limit: lasting('fixed-window', 5) })
    await before.tryAcquire('limit', fleet.key, { cost: 2 })
    await expectResult(after.tryAcquire('limit', fleet.key), { allowed: true, remaining: 2 })
  },

  async 'refusals add up to a lockout' (fleet) {
    const { key } = fleet
    const block = { duration: LONG, after: 2 }
    const [one, other] = fleet.limiters({ login: { max: 1, timeWindow: '1 hour', block } })
    await expectResult(one.tryAcquire('login', key), { allowed: true })
    const first = await expectResult(one.tryAcquire('login', key), { reason: 'limit' })
    expectBetween("the first refusal's retryAfterMs", first.retryAfterMs, 1, HOUR_MS)
    const second = await expectResult(other.tryAcquire('login', key), { reason: 'limit' })
    expectBetween("the second refusal's retryAfterMs", second.retryAfterMs, LONG_MS - HOUR_MS, LONG_MS)
    await expectResult(one.tryAcquire('login', key), { reason: 'blocked' })
  },

  async 'reset forgets the charges and the lockout of one key' (fleet) {
    const { key } = fleet
    const [one, other] = fleet.limiters({ limit: lasting('fixed-window', 3) })
    await one.tryAcquire('limit', key)
    await one.tryAcquire('limit', `${key} of another`)
    await one.block('limit', key, LONG)
    await expectResult(other.tryAcquire('limit', key), { reason: 'blocked' })
    await other.reset('limit', key)
    await expectRemaining(one, 'limit', key, 3)
    await expectRemaining(one, 'limit', `${key} of another`, 2)
  }
} satisfies Checks)
