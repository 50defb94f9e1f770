// Calls that race, from two stores, and with other keys that differ.
import type { AcquireResult } from '../../types/limiter.ts'
import type { LimiterPolicy } from '../../types/policy.ts'
import { expectAdmitted, expectRemaining } from './expect.ts'
import type { Checks, Fleet } from './fleet.ts'
import { BURSTING, lasting } from './policies.ts'

// On both sides of 'contested', in the order in which keys are locked.
const BYSTANDERS = ['a', 'b', 'y', 'z']
const ROOMY = 1000
const CALLS_IN_A_ROW = 4

/** Races callers for one policy, and checks that the others that they name were charged for the admitted alone. */
async function race (fleet: Fleet, contested: LimiterPolicy, key: string, fitting: number): Promise<void> {
  const roomy = Object.fromEntries(BYSTANDERS.map(name => [name, lasting('fixed-window', ROOMY)]))
  const limiters = fleet.limiters({ contested, ...roomy })
  const results = await Promise.all(BYSTANDERS.map(async bystander => {
    const own: AcquireResult[] = []
    await Promise.all(limiters.map(async limiter => {
      for (let call = 0; call < CALLS_IN_A_ROW; call++) {
        own.push(await limiter.tryAcquire(['contested', bystander], key))
      }
    }))
    return own
  }))
  expectAdmitted(results.flat(), fitting)
  for (const [index, bystander] of BYSTANDERS.entries()) {
    await expectRemaining(limiters[0], bystander, key, ROOMY - results[index].filter(({ allowed }) => allowed).length)
  }
}

export const contentionChecks: Checks = {
  async 'a key that does not exist yet is created once under contention' (fleet) {
    for (let round = 0; round < 5; round++) await race(fleet, lasting('fixed-window', 1), `${fleet.key} ${round}`, 1)
  },

  async 'no charge, refund or release is lost under contention' (fleet) {
    const { key } = fleet
    const limiters = fleet.limiters({ limit: lasting('fixed-window', 100), slots: lasting('concurrency', 100) })
    await Promise.all([...limiters, ...limiters].map(async (limiter, index) => {
      const both = index % 2 === 0 ? ['limit', 'slots'] : ['slots', 'limit']
      for (let call = 0; call < CALLS_IN_A_ROW; call++) {
        const { release } = await limiter.tryAcquire(both, key, { cost: 3 })
        await Promise.all([limiter.refund('limit', key, 2), release()])
      }
    }))
    await expectRemaining(limiters[0], 'limit', key, 100 - 4 * CALLS_IN_A_ROW)
    await expectRemaining(limiters[0], 'slots', key, 100)
  },

  'leaky-bucket admits exactly one call under contention': fleet =>
    race(fleet, lasting('leaky-bucket', 20), fleet.key, 1)
}

for (const algorithm of BURSTING) {
  contentionChecks[`${algorithm} admits exactly its limit under contention`] = fleet =>
    race(fleet, lasting(algorithm, 20), fleet.key, 20)
}
