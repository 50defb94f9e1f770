// Six changes that an adaptive limit must follow, and how closely.
import { figuresOf } from './pool.js'

export const TARGETS = { use: 0.9, slowdown: 1.5, heldUp: 0.002, withinSeconds: 40 }

const capacityOf = ({ workers, ms }) => workers * 1000 / ms
const atLoad = (load, pool) => ({ ...pool, perSecond: load * capacityOf(pool) })
const flooded = pool => atLoad(3, pool)
const healthy = (load, pool) => ({ ...atLoad(load, pool), isHealthy: true })

/** Each gives its phases for a pool of `{ workers, ms, spread, seconds }`. */
export const SCENARIOS = {
  'is flooded from the start': pool => [flooded({ ...pool, seconds: 2 * pool.seconds })],
  'loses two thirds, then grows tenfold' (pool) {
    const few = Math.max(4, Math.round(pool.workers / 3))
    const before = flooded({ ...pool, workers: 3 * few })
    return [before, { ...before, workers: few }, flooded({ ...pool, workers: 10 * few })]
  },
  'gets four times slower, then quick again': pool => [flooded(pool), { ...flooded(pool), ms: 4 * pool.ms }, flooded(pool)],
  'is flooded after a quiet spell': pool => [healthy(0.1, pool), flooded(pool)],
  'fails half of its calls at once': pool => [flooded(pool), { ...atLoad(6, pool), failing: 0.5 }],
  'has quick and slow calls, while traffic doubles': pool => [0.25, 0.5].map(load => healthy(load, { ...pool, spread: 'mixed' }))
}

export const meetsTargets = ({ use, slowdown }) => use >= TARGETS.use && slowdown <= TARGETS.slowdown

/** The figures of the phases that miss the targets. An overload gets time to settle, and healthy traffic gets none. */
export function misses (seconds) {
  return [...new Set(seconds.map(({ phase }) => phase))].flatMap((phase, index) => {
    const figures = figuresOf(seconds.filter(second => second.phase === phase).slice(phase.isHealthy ? 0 : TARGETS.withinSeconds))
    const isMet = phase.isHealthy ? figures.heldUp <= TARGETS.heldUp : meetsTargets(figures)
    return isMet ? [] : [{ phase: index, ...figures }]
  })
}
