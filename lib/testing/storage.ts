// What databases tend to alter: keys compared loosely, long text cut short, large numbers wrapped.
import { expectAdmitted, expectBetween, expectRemaining, expectResult } from './expect.ts'
import type { Checks } from './fleet.ts'
import { lasting, LONG_MS } from './policies.ts'

const ODD_ENDINGS = [
  '', 'a', 'A', 'a ', '%', '_', '*', "'", '"', '\\', ',', '.', '/', ':', '$1', '{a}', '\0', '\n',
  '\u00e9', 'e\u0301', '\u{1f6a6}', '\ud800',
  // The longest keys that a store is given as they are, and two that are hashed.
  ...[91, 5000].flatMap(length => [`${'x'.repeat(length)}1`, `${'x'.repeat(length)}2`])
]

export const storageChecks: Checks = {
  async 'odd keys each have a budget of their own' (fleet) {
    const [one, other] = fleet.limiters({ limit: lasting('fixed-window', 100) })
    const keys = ODD_ENDINGS.map(ending => fleet.key + ending)
    for (const [index, key] of keys.entries()) await one.tryAcquire('limit', key, { cost: index + 1 })
    for (const [index, key] of keys.entries()) await expectRemaining(other, 'limit', key, 99 - index)
  },

  async 'policies with long names each have a budget of their own' (fleet) {
    const [first, second] = ['1', '2'].map(ending => ending.padStart(64, 'p'))
    const key = fleet.key.padEnd(128, 'x')
    const limit = lasting('sliding-counter', 5)
    const [one, other] = fleet.limiters({ [first]: limit, [second]: limit })
    await one.tryAcquire(first, key)
    await expectRemaining(other, first, key, 4)
    await expectRemaining(other, second, key, 5)
  },

  async 'a value of many kilobytes is kept whole' (fleet) {
    // Each limiter's leases are an entry of the value.
    const limiters = Array.from({ length: 150 }, () => fleet.limiters({ slots: lasting('concurrency', 300) })).flat()
    const [other] = limiters
    const held = await Promise.all(limiters.map(limiter => limiter.tryAcquire('slots', fleet.key)))
    expectAdmitted(held, 300)
    await expectRemaining(other, 'slots', fleet.key, 0)
    await Promise.all(held.map(({ release }) => release()))
    await expectRemaining(other, 'slots', fleet.key, 300)
  },

  async 'a large count in a long window is kept exactly' (fleet) {
    const [one, other] = fleet.limiters({ bytes: { max: 1e12, timeWindow: 400 * LONG_MS } })
    await one.tryAcquire('bytes', fleet.key, { cost: 1e12 - 2 })
    const { resetMs } = await expectResult(other.tryAcquire('bytes', fleet.key), { allowed: true, remaining: 1 })
    expectBetween('resetMs', resetMs, 399 * LONG_MS, 400 * LONG_MS)
    await one.reset('bytes', fleet.key)
  }
}
