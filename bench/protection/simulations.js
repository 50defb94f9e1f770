// What is measured on simulated time.
import { createLimiter } from 'fastify-limiter'
import { Controller } from '#lib/limiter/adaptive/controller.js'
import { seeded, simulate, SPREADS } from '../../test/adaptive/pool.js'
import { figuresOf, judge, SCENARIOS, TARGETS } from '../../test/adaptive/scenarios.js'
import { fakeTime } from '../../test/helpers/fake-time.js'
import { Aimd, Gradient } from './baselines.js'

const SEEDS = [1, 2, 3]
const USUAL_POOL = { workers: 30, ms: 50, spread: 'exponential', seconds: 68 }
const SETTLING_SECONDS = [TARGETS.withinSeconds, 60, 180]

const maxFor = ({ workers }) => Math.max(200, 6 * workers)
const ours = pool => new Controller(1, maxFor(pool))
const CONTROLLERS = {
  '`adaptive`': ours,
  AIMD: pool => new Aimd(maxFor(pool), TARGETS.slowdown * pool.ms),
  Gradient: pool => new Gradient(maxFor(pool))
}

/** The figures of every phase and seed, by scenario and controller. */
export function compare () {
  return Object.entries(SCENARIOS).map(([scenario, phasesOf]) => ({
    scenario,
    byController: Object.entries(CONTROLLERS).map(([name, create]) =>
      [name, SEEDS.flatMap(seed => judge(simulate(phasesOf(USUAL_POOL), () => create(USUAL_POOL), { seed })))])
  }))
}

/** The first settling time after which all scenarios and seeds meet the targets. Else the figures after the last. */
export function settlingTime ({ processes, queue, ...pool }) {
  let phases
  for (const within of SETTLING_SECONDS) {
    const seconds = within + Math.max(24, within)
    phases = Object.values(SCENARIOS).flatMap(phasesOf => SEEDS.flatMap(seed =>
      judge(simulate(phasesOf({ ...pool, seconds, floodSeconds: seconds }), () => ours(pool), { seed, processes, queue }), within)))
    if (phases.every(({ isMet }) => isMet)) return { within }
  }
  return { phases }
}

/** Each second of a flood on a pool that shrinks, and then grows. */
export function shrinkAndGrow () {
  const phases = [30, 10, 100].map(workers => ({ workers, ms: 50, spread: 'narrow', seconds: 30, perSecond: 6000 }))
  return simulate(phases, () => ours({ workers: 30 })).map(second =>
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
