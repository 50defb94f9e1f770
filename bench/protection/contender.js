// One process of a fleet, whose callers all wait for the same key.
import { setTimeout as sleep } from 'node:timers/promises'
import { createLimiter } from 'fastify-limiter'
import { connect } from '../../test/sql/helpers/databases.js'
import { limiterOn } from '../stores.js'

let limiter

export async function open ({ place, policy }) {
  const policies = { api: { ...policy, queue: { max: 1000, maxWait: '1 minute' } } }
  limiter = place.redisUrl
    ? await limiterOn(place, { policies })
    : createLimiter({ policies, store: connect(place).store, onStoreError: 'reject' })
  await limiter.peek('api', 'all')
}

/** Each caller asks again after a pause of up to `pauseMs`. Gives each call's wait, and when it began and ended. */
export async function call ({ callers, holdMs, pauseMs, until }) {
  const calls = []
  await Promise.all(Array.from({ length: callers }, async () => {
    while (Date.now() < until) {
      const askedAt = Date.now()
      const { allowed, reason, release } = await limiter.acquire('api', 'all')
      if (!allowed) throw new Error(`A caller was refused: ${reason}`)
      const startedAt = Date.now()
      if (holdMs > 0) await sleep(holdMs)
      calls.push({ waitMs: startedAt - askedAt, startedAt, endedAt: Date.now() })
      if (holdMs > 0) release()
      if (pauseMs > 0) await sleep(pauseMs * Math.random())
    }
  }))
  return calls
}
