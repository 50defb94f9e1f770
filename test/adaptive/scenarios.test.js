// The controller alone over a range of pools, and then the whole limiter, in each scenario.
import { setImmediate as nextTurn } from 'node:timers/promises'
import { createLimiter } from 'fastify-limiter'
import tap from 'tap'
import { Controller } from '#lib/limiter/adaptive/controller.js'
import { fakeTime, START } from '../helpers/fake-time.js'
import { Pool, simulate } from './pool.js'
import { judge, SCENARIOS } from './scenarios.js'

const MAX = 1000
const newController = () => new Controller(1, MAX)
const misses = seconds => judge(seconds).filter(({ isMet }) => !isMet)

const CASES = [
  { workers: 4, ms: 5, spread: 'narrow', floodSeconds: 60 },
  { workers: 10, ms: 50, spread: 'narrow' },
  { workers: 30, ms: 50, spread: 'exponential', floodSeconds: 120 },
  { workers: 200, ms: 250, spread: 'narrow', floodSeconds: 120 },
  { workers: 20, ms: 50, spread: 'narrow', queue: 100 },
  { workers: 30, ms: 50, spread: 'narrow', floodSeconds: 120, processes: 3 }
]

for (const [name, phasesOf] of Object.entries(SCENARIOS)) {
  tap.test(`a pool that ${name}`, async t => {
    for (const { queue, processes, ...pool } of CASES) {
      const phases = phasesOf({ ...pool, seconds: 44 })
      const missed = [1, 2].flatMap(seed => misses(simulate(phases, newController, { seed, queue, processes })))
      t.strictSame(missed, [], JSON.stringify({ ...pool, queue, processes }))
    }
  })

  for (const queue of [undefined, { max: 50 }]) {
    tap.test(`a pool that ${name}, through createLimiter ${queue ? 'with' : 'without'} a queue`, async t => {
      const time = fakeTime(t)
      const limiter = createLimiter({ policies: { db: { algorithm: 'concurrency', max: 200, adaptive: true, queue } } })
      const request = async (run, refuse) => {
        const { allowed, release } = await limiter.acquire('db', 'all')
        if (allowed) run(failed => release({ failed }))
        else refuse()
      }
      const pool = new Pool(3, now => time.set(START + Math.floor(now)))
      const step = pool.stepper(phasesOf({ workers: 12, ms: 100, spread: 'narrow', seconds: 36, floodSeconds: 60 }), [{ request }])
      while (step()) await nextTurn()
      t.strictSame(misses(pool.seconds), [])
      await limiter.close()
    })
  }
}
