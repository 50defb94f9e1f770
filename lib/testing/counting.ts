// One call at a time, with no quota coming back by itself.
import { expectBetween, type Checks } from './fleet.ts'
import { BURSTING, DAY_MS, HOUR_MS, lasting, REFUNDABLE } from './policies.ts'

export const countingChecks: Checks = {
  async 'leaky-bucket admits one call, and tells the next its turn' (fleet) {
    const [one, other] = fleet.start(lasting(4, 'leaky-bucket'))
    await one.expect({ allowed: true })
    const { retryAfterMs } = await other.expect({ reason: 'limit' })
    expectBetween(retryAfterMs, 5 * HOUR_MS, 6 * HOUR_MS)
  },

  async 'a slot returns once, however often it is released' (fleet) {
    const [one, other] = fleet.start(lasting(2, 'concurrency'))
    const first = await one.expect({ allowed: true })
    const second = await other.expect({ allowed: true })
    await first.release()
    await first.release()
    await other.expectRemaining(1)
    await second.release()
    await one.expectRemaining(2)
  },

  async 'several policies are charged all or nothing' (fleet) {
    const others = { narrow: lasting(1), slots: lasting(5, 'concurrency') }
    const [one, other] = fleet.start(lasting(9, 'sliding-log'), others)
    const policies = [fleet.policy, 'slots', 'narrow']
    await one.expect({ allowed: true }, { policies })
    await other.expect({ allowed: false, policy: 'narrow' }, { policies })
    await one.expectRemaining(8)
    await one.expectRemaining(4, { policy: 'slots' })
  },

  async 'reset forgets the charges and the lockout of one key' (fleet) {
    const [one, other] = fleet.start({ ...lasting(1), block: { duration: DAY_MS, after: 2 } })
    await one.expect({ allowed: true }, { key: 'another' })
    await one.expect({ allowed: true })
    await one.expect({ reason: 'limit' })
    await other.expect({ reason: 'limit' })
    await one.expect({ reason: 'blocked' })
    await other.limiter.reset(fleet.policy, fleet.key)
    await one.expectRemaining(1)
    await one.expectRemaining(0, { key: 'another' })
  }
}

for (const algorithm of BURSTING) {
  countingChecks[`${algorithm} admits costs up to its limit, and charges no refusal`] = async fleet => {
    const [one, other] = fleet.start(lasting(5, algorithm))
    await one.expect({ allowed: true, remaining: 2 }, { cost: 3 })
    await other.expect({ allowed: false, remaining: 2 }, { cost: 3 })
    await other.expect({ allowed: true, remaining: 0 }, { cost: 2 })
    const { retryAfterMs } = await one.expect({ reason: 'limit' })
    if (algorithm !== 'concurrency') expectBetween(retryAfterMs, HOUR_MS, 2 * DAY_MS)
  }
}

for (const algorithm of REFUNDABLE) {
  countingChecks[`${algorithm} takes refunds, but never more than was spent`] = async fleet => {
    const [one, other] = fleet.start(lasting(5, algorithm))
    await one.expect({ allowed: true }, { cost: 5 })
    await other.limiter.refund(fleet.policy, fleet.key, 2)
    await one.expectRemaining(2)
    await other.limiter.refund(fleet.policy, fleet.key, 10)
    await one.expectRemaining(5)
  }
}
