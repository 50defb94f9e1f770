// The learner alone over a range of pools, and then the whole limiter, in each scenario.
import tap from 'tap'
import { throughLimiter } from './limiter-process.js'
import { simulate } from './pool.js'
import { misses, SCENARIOS } from './scenarios.js'

const CASES = [
  { workers: 4, ms: 20, spread: 'narrow' },
  { workers: 10, ms: 50, spread: 'narrow' },
  { workers: 30, ms: 50, spread: 'exponential' },
  { workers: 100, ms: 250, spread: 'narrow' },
  { workers: 20, ms: 100, spread: 'narrow', queue: 100 },
  { workers: 30, ms: 100, spread: 'narrow', processes: 3 }
]

for (const [name, phasesOf] of Object.entries(SCENARIOS)) {
  tap.test(`a pool that ${name}`, async t => {
    for (const { queue, processes, ...pool } of CASES) {
      const seconds = simulate(phasesOf({ ...pool, seconds: 64 }), { queue, processes, max: () => 1000 })
      t.strictSame(misses(seconds), [], JSON.stringify({ ...pool, queue, processes }))
    }
  })
}

for (const queue of [undefined, { max: 50 }]) {
  tap.test(`a flood after a quiet spell, through createLimiter ${queue ? 'with' : 'without'} a queue`, async t => {
    const phases = SCENARIOS['is flooded after a quiet spell']({ workers: 12, ms: 200, spread: 'narrow', seconds: 56 })
    t.strictSame(misses(await throughLimiter(t, phases, { queue })), [])
  })
}
