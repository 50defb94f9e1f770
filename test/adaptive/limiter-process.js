import { setImmediate as nextTurn } from 'node:timers/promises'
import { createLimiter } from 'fastify-limiter'
import { fakeTime, START } from '../helpers/fake-time.js'
import { Pool } from './pool.js'

/** Like `simulate`, with a real limiter as the one process. */
export async function throughLimiter (t, phases, policy) {
  const time = fakeTime(t)
  const limiter = createLimiter({ policies: { db: { algorithm: 'concurrency', max: 200, adaptive: true, ...policy } } })
  const pool = new Pool(phases)
  pool.start([{
    get limit () { return limiter.stats().db.limit },
    async request (run, refuse) {
      const { allowed, release } = await limiter.acquire('db', 'all')
      if (allowed) run(failed => release({ failed }))
      else refuse()
    }
  }])
  while (pool.step(now => time.set(START + Math.floor(now)))) await nextTurn()
  await limiter.close()
  return pool.seconds
}
