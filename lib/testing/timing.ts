// Real time passes here. A slow machine may make anything late, so only what comes early counts as wrong.
import assert from 'node:assert/strict'
import { setTimeout as sleep } from 'node:timers/promises'
import type { Limiter } from '../../types/limiter.ts'
import { expectAdmitted, expectBetween, expectRemaining, expectResult } from './expect.ts'
import type { Checks } from './fleet.ts'
import { lasting, LONG, WINDOWED } from './policies.ts'

const SHORT_MS = 150
/** Covers rounding, and a store's clock that does not tick quite like ours. */
const SLACK_MS = 20

/** Asserts that a policy which `exhaust` uses up is free again after `SHORT_MS`, no earlier, and when it said. */
async function expectComeback (limiter: Limiter<unknown>, key: string, exhaust: () => Promise<unknown>): Promise<void> {
  const start = performance.now()
  await exhaust()
  const { allowed, retryAfterMs = SHORT_MS } = await limiter.tryAcquire('brief', key)
  const passedMs = performance.now() - start
  if (allowed) return expectBetween('the time until quota was back', passedMs, SHORT_MS - SLACK_MS, Infinity)

  expectBetween('retryAfterMs', retryAfterMs, SHORT_MS - SLACK_MS - passedMs, 2 * SHORT_MS)
  await sleep(retryAfterMs + SLACK_MS)
  const retry = await limiter.tryAcquire('brief', key)
  assert.ok(retry.allowed, `still refused after ${retryAfterMs} ms: does the store's clock count milliseconds?`)
}

export const timingChecks: Checks = {
  async 'a lockout ends' (fleet) {
    const [one, other] = fleet.limiters({ brief: lasting('fixed-window', 5) })
    await expectComeback(other, fleet.key, () => one.block('brief', fleet.key, SHORT_MS))
  },

  async 'a later write moves the expiry of a key' (fleet) {
    const [one, other] = fleet.limiters({ brief: { max: 5, timeWindow: SHORT_MS } })
    await one.tryAcquire('brief', fleet.key)
    await one.block('brief', fleet.key, LONG)
    await sleep(2 * SHORT_MS)
    await expectResult(other.tryAcquire('brief', fleet.key), { reason: 'blocked' })
  },

  async 'leaky-bucket paces the calls of all processes as one line' (fleet) {
    const paced = { algorithm: 'leaky-bucket', max: 1, timeWindow: SHORT_MS / 3, capacity: 10 } as const
    const limiters = fleet.limiters({ paced })
    const start = performance.now()
    expectAdmitted(await Promise.all([...limiters, ...limiters].map(limiter => limiter.acquire('paced', fleet.key))), 4)
    expectBetween('the time for four turns', performance.now() - start, SHORT_MS - SLACK_MS, Infinity)
  },

  async 'a waiter gets the slot that another process releases' (fleet) {
    const queue = { max: 1, maxWait: '20 seconds' }
    const [one, other] = fleet.limiters({ slots: { algorithm: 'concurrency', max: 1, leaseTime: LONG, queue } })
    const held = await one.acquire('slots', fleet.key)
    const queued = new Promise(resolve => other.on('queued', () => resolve('waited')))
    const waiting = other.acquire('slots', fleet.key)
    assert.equal(await Promise.race([queued, waiting.then(() => 'did not wait')]), 'waited')
    await held.release()
    await expectResult(waiting, { allowed: true, remaining: 0 })
  },

  async 'a slot outlasts its leaseTime while its process lives' (fleet) {
    // A stall of this process rightly costs it the lease, so a loss is tried again with more time to spare.
    for (const leaseTime of [2 * SHORT_MS, 10 * SHORT_MS, 40 * SHORT_MS]) {
      const [one, other] = fleet.limiters({ slots: { algorithm: 'concurrency', max: 1, leaseTime } })
      const key = `${fleet.key} ${leaseTime}`
      await expectResult(one.tryAcquire('slots', key), { allowed: true })
      await sleep(leaseTime + SHORT_MS)
      if ((await other.peek('slots', key)).remaining === 0) return
    }
    assert.fail('the lease expired although it was renewed')
  },

  async 'a slot is lost with its process only in a store that outlives it' (fleet) {
    const [one, other] = fleet.limiters({ slots: { algorithm: 'concurrency', max: 1, leaseTime: SHORT_MS } })
    await expectResult(one.tryAcquire('slots', fleet.key), { allowed: true })
    await one.close()
    await sleep(SHORT_MS + SLACK_MS)
    await expectRemaining(other, 'slots', fleet.key, fleet.external ? 1 : 0)
  }
}

for (const algorithm of [...WINDOWED, 'leaky-bucket'] as const) {
  timingChecks[`${algorithm} gives quota back on time`] = async fleet => {
    const [one, other] = fleet.limiters({ brief: { algorithm, max: 1, timeWindow: SHORT_MS } })
    await expectComeback(other, fleet.key, () => expectResult(one.tryAcquire('brief', fleet.key), { allowed: true }))
  }
}
