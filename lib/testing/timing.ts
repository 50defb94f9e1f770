// Real time passes here. A slow machine may make anything late, so only what comes early counts as wrong.
import assert from 'node:assert/strict'
import { setTimeout as sleep } from 'node:timers/promises'
import { expectBetween, type Checks, type Member } from './fleet.ts'
import { DAY_MS, lasting, WINDOWED } from './policies.ts'

const SHORT_MS = 150
/** Covers rounding, and a store's clock that does not tick quite like ours. */
const SLACK_MS = 20

/** Asserts that a key which `exhaust` uses up is free again after `SHORT_MS`, no earlier, and when the store said. */
async function expectComeback (member: Member, exhaust: () => Promise<unknown>): Promise<void> {
  const start = performance.now()
  await exhaust()
  const { allowed, retryAfterMs = 0 } = await member.expect({})
  expectBetween(performance.now() - start + retryAfterMs, SHORT_MS - SLACK_MS)
  if (allowed) return

  expectBetween(retryAfterMs, 1, 2 * SHORT_MS)
  await sleep(retryAfterMs + SLACK_MS)
  const retry = await member.expect({})
  assert.ok(retry.allowed, `still refused after ${retryAfterMs} ms: does the store's clock count milliseconds?`)
}

export const timingChecks: Checks = {
  async 'a lockout ends' (fleet) {
    const [one, other] = fleet.start(lasting(5))
    await expectComeback(other, () => one.limiter.block(fleet.policy, fleet.key, SHORT_MS))
  },

  async 'a later write moves the expiry of a key' (fleet) {
    const [one, other] = fleet.start({ max: 5, timeWindow: SHORT_MS })
    await one.expect({ allowed: true })
    await one.limiter.block(fleet.policy, fleet.key, DAY_MS)
    await sleep(2 * SHORT_MS)
    await other.expect({ reason: 'blocked' })
  },

  async 'leaky-bucket paces the calls of all processes as one line' (fleet) {
    const members = fleet.start({ algorithm: 'leaky-bucket', max: 1, timeWindow: SHORT_MS / 3, capacity: 10 })
    const start = performance.now()
    const calls = [...members, ...members].map(({ limiter }) => limiter.acquire(fleet.policy, fleet.key))
    for (const { reason } of await Promise.all(calls)) assert.equal(reason, undefined)
    expectBetween(performance.now() - start, SHORT_MS - SLACK_MS)
  },

  async 'a waiter gets the slot that another process releases' (fleet) {
    const [one, { limiter }] = fleet.start({ algorithm: 'concurrency', max: 1, queue: { max: 1 } })
    const held = await one.expect({ allowed: true })
    limiter.on('queued', () => held.release())
    const { reason } = await limiter.acquire(fleet.policy, fleet.key)
    assert.equal(reason, undefined)
    await one.expectRemaining(0)
  },

  async 'a slot outlasts its leaseTime while its process lives' (fleet) {
    // A stall of this process rightly costs it the lease, so a loss is tried again with more time to spare.
    for (const leaseTime of [2 * SHORT_MS, 10 * SHORT_MS, 40 * SHORT_MS]) {
      const [one, other] = fleet.start({ algorithm: 'concurrency', max: 1, leaseTime })
      await one.limiter.tryAcquire(fleet.policy, leaseTime)
      await sleep(leaseTime + SHORT_MS)
      const { remaining } = await other.limiter.peek(fleet.policy, leaseTime)
      if (remaining === 0) return
    }
    assert.fail('the lease expired although it was renewed')
  },

  async 'the slot of a process that has gone expires' (fleet) {
    if (fleet.isInMemory) return
    const [one, other] = fleet.start({ algorithm: 'concurrency', max: 1, leaseTime: SHORT_MS })
    await one.expect({ allowed: true })
    await one.limiter.close()
    await sleep(SHORT_MS + SLACK_MS)
    await other.expectRemaining(1)
  }
}

for (const algorithm of [...WINDOWED, 'leaky-bucket'] as const) {
  timingChecks[`${algorithm} gives quota back on time`] = async fleet => {
    const [one, other] = fleet.start({ algorithm, max: 1, timeWindow: SHORT_MS })
    await expectComeback(other, () => one.expect({ allowed: true }))
  }
}
