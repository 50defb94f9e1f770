// Calls from two processes that race each other.
import assert from 'node:assert/strict'
import type { LimiterPolicy } from '../../types/policy.ts'
import type { Checks, Fleet } from './fleet.ts'
import { BURSTING, DAY_MS, lasting } from './policies.ts'

/** Policies whose names sort on both sides of the fleet's own, since a backend locks keys in that order. */
const BYSTANDERS = ['a', 'b', 'y', 'z']
const CALLS_IN_A_ROW = 4

/** Races calls for one policy. Each also names a bystander, which must be charged for the admitted calls alone. */
async function race (fleet: Fleet, contested: LimiterPolicy, fitting: number, key: string = fleet.key): Promise<void> {
  const members = fleet.start(contested, Object.fromEntries(BYSTANDERS.map(name => [name, lasting(100)])))
  const admitted: string[] = []
  await Promise.all(BYSTANDERS.flatMap(bystander => members.map(async ({ limiter }) => {
    for (let call = 0; call < CALLS_IN_A_ROW; call++) {
      const { allowed } = await limiter.tryAcquire([fleet.policy, bystander], key)
      if (allowed) admitted.push(bystander)
    }
  })))
  assert.equal(admitted.length, fitting, `${admitted.length} racing calls were admitted, but exactly ${fitting} fit`)
  for (const policy of BYSTANDERS) {
    await members[0].expectRemaining(100 - admitted.filter(name => name === policy).length, { policy, key })
  }
}

export const contentionChecks: Checks = {
  async 'a key that does not exist yet is created once under contention' (fleet) {
    for (let round = 0; round < 5; round++) await race(fleet, lasting(1), 1, fleet.key + round)
  },

  async 'no charge, refund or release is lost under contention' (fleet) {
    const { policy, key } = fleet
    const [one, other] = fleet.start(lasting(100), { slots: lasting(100, 'concurrency') })
    await Promise.all([one, other, one, other].map(async ({ limiter }) => {
      for (let call = 0; call < CALLS_IN_A_ROW; call++) {
        const { release } = await limiter.tryAcquire([policy, 'slots'], key, { cost: 3 })
        await Promise.all([limiter.refund(policy, key, 2), release()])
      }
    }))
    await one.expectRemaining(100 - 4 * CALLS_IN_A_ROW)
    await one.expectRemaining(100, { policy: 'slots' })
  },

  async 'no override is lost under contention' (fleet) {
    const { policy } = fleet
    const members = fleet.start(lasting(5), {}, true)
    const targets = Array.from({ length: 40 }, (_, key) => ({ key, duration: DAY_MS }))
    await Promise.all(targets.map(target => members[target.key % 2].limiter.override(policy, { max: 9 }, target)))
    const [{ limiter }] = fleet.start(lasting(5), {}, true)
    const { length } = await limiter.overrides(policy)
    assert.equal(length, 40, `${length} of 40 simultaneous overrides were kept`)
    await Promise.all(targets.map(({ key }) => limiter.clearOverride(policy, { key })))
  },

  'leaky-bucket admits exactly one call under contention': fleet => race(fleet, lasting(20, 'leaky-bucket'), 1)
}

for (const algorithm of BURSTING) {
  contentionChecks[`${algorithm} admits exactly its limit under contention`] = fleet =>
    race(fleet, lasting(20, algorithm), 20)
}
