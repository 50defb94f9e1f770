// What is measured on simulated time.
import { createLimiter } from 'fastify-limiter'
import { judge, KEEPS_UP, OVERLOADED } from '../../test/adaptive/backends.js'
import { figuresOf, seeded, simulate, SPREADS } from '../../test/adaptive/pool.js'
import { fakeTime } from '../../test/helpers/fake-time.js'

const FIRST_SEED = 10_000
const SEEDS = 50

/** The verdicts on each kind of backend. Each kind gets seeds of its own, and so other pools. */
export function generated () {
  return Object.keys({ ...KEEPS_UP, ...OVERLOADED }).map((kind, index) => ({
    kind,
    isOverload: kind in OVERLOADED,
    verdicts: Array.from({ length: SEEDS }, (_, count) => judge(kind, FIRST_SEED + index * SEEDS + count))
  }))
}

/** Each second of calm traffic, of a flood on a pool that shrinks and then grows, and of calm again. */
export function shrinkAndGrow () {
  const phases = [[30, 200, 15], [30, 6000, 30], [10, 6000, 30], [100, 6000, 30], [100, 200, 15]]
    .map(([workers, perSecond, seconds]) => ({ workers, perSecond, seconds, ms: 50, spread: 'narrow' }))
  return simulate(phases).map(second =>
    ({ workers: second.phase.workers, limit: second.limit, ms: second.phase.ms * figuresOf([second]).slowdown }))
}

/** The waits of a quiet tenant on eight slots, while another floods them from the third second to the ninth. */
export async function quietTenant ({ isFair }) {
  const time = fakeTime({ teardown () {} })
  const random = seeded(1)
  const limiter = createLimiter({ policies: { db: { algorithm: 'concurrency', max: 8, queue: { max: 200 } } } })
  const requests = []

  async function request (tenant) {
    const at = time.elapsed()
    const { allowed, release } = await limiter.acquire('db', 'all', { fairBy: isFair ? tenant : undefined })
    if (tenant === 'quiet') requests.push({ at, waitMs: allowed ? time.elapsed() - at : undefined })
    if (allowed) setTimeout(release, Math.round(50 * SPREADS.narrow(random)))
  }

  for (let now = 0; now < 12_000; now += 2) {
    if (now % 100 === 0) request('quiet')
    if (now >= 3000 && now < 9000) request('noisy')
    await time.advance(2)
  }
  await limiter.close()
  time.restore()
  return requests
}
