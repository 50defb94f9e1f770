// Whether a store's updates are atomic: calls from two processes race each other.
import assert from 'node:assert/strict'
import { lasting, slots, type Checks, type Fleet } from './fleet.ts'

/** Policies whose names sort on both sides of the fleet's own, since a backend locks keys in that order. */
const BYSTANDERS = ['a', 'b', 'y', 'z']
const CALLS_IN_A_ROW = 4

/** Races calls for one policy. Each also names a bystander, which must be charged for the admitted calls alone. */
async function race (fleet: Fleet, fitting: number, key = fleet.key): Promise<void> {
  const pair = fleet.start(lasting(fitting), Object.fromEntries(BYSTANDERS.map(name => [name, lasting(100)])))
  const admitted: string[] = []
  await Promise.all(BYSTANDERS.flatMap(bystander => pair.map(async limiter => {
    for (let call = 0; call < CALLS_IN_A_ROW; call++) {
      const { allowed } = await limiter.tryAcquire([fleet.policy, bystander], key)
      if (allowed) admitted.push(bystander)
    }
  })))
  assert.equal(admitted.length, fitting, `${admitted.length} racing calls were admitted, but exactly ${fitting} fit`)
  for (const bystander of BYSTANDERS) {
    await fleet.expectRemaining(100 - admitted.filter(name => name === bystander).length, bystander, key)
  }
}

export const contentionChecks: Checks = {
  'a policy admits exactly its limit under contention': fleet => race(fleet, 20),

  async 'a key that does not exist yet is created once under contention' (fleet) {
    for (let round = 0; round < 5; round++) await race(fleet, 1, fleet.key + round)
  },

  // Releasing the last slot deletes its key, so here deletes race with writes.
  async 'no charge, refund or release is lost under contention' (fleet) {
    const { policy, key } = fleet
    const pair = fleet.start(lasting(100), { slots: slots(100) })
    await Promise.all([...pair, ...pair].map(async limiter => {
      for (let call = 0; call < CALLS_IN_A_ROW; call++) {
        const { release } = await limiter.tryAcquire([policy, 'slots'], key, { cost: 3 })
        await Promise.all([limiter.refund(policy, key, 2), release()])
      }
    }))
    await fleet.expectRemaining(100 - 4 * CALLS_IN_A_ROW)
    await fleet.expectRemaining(100, 'slots')
  }
}
