// What an adaptive limit is judged by.

export const TARGETS = { use: 0.9, slowdown: 1.5, refused: 0.002, withinSeconds: 20 }

const capacityOf = ({ workers, ms }) => workers * 1000 / ms
const atLoad = (load, pool) => ({ ...pool, perSecond: load * capacityOf(pool) })
const flooded = pool => atLoad(3, pool)
const healthy = (load, pool) => ({ ...atLoad(load, pool), isHealthy: true })

/** Each gives its phases for a pool of `{ workers, ms, spread, seconds }`. */
export const SCENARIOS = {
  'is flooded from the start': pool => [flooded({ ...pool, seconds: pool.floodSeconds ?? 600 })],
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

const sum = (items, valueOf) => items.reduce((total, item) => total + valueOf(item), 0)

/** `use` is the part of the workers' time that was used. `slowdown` is how much longer than without load slots were held. */
export function figuresOf (seconds) {
  const served = seconds[0].served.map((_, process) => sum(seconds, ({ served }) => served[process]))
  return {
    use: sum(seconds, ({ busyMs, phase }) => busyMs / phase.workers) / (1000 * seconds.length),
    slowdown: sum(seconds, ({ heldMs, phase }) => heldMs / phase.ms) / sum(served, count => count),
    refused: sum(seconds, ({ refused }) => refused) / sum(seconds, ({ offered }) => offered),
    leastShare: Math.min(...served) / sum(served, count => count)
  }
}

/** The figures of each phase once it has had time to settle. A rise in healthy traffic gets no such time. */
export function judge (seconds, withinSeconds = TARGETS.withinSeconds) {
  return [...new Set(seconds.map(({ phase }) => phase))].map((phase, index) => {
    const own = seconds.filter(second => second.phase === phase)
    const figures = figuresOf(own.slice(phase.isHealthy && index > 0 ? 0 : withinSeconds))
    const isMet = phase.isHealthy
      ? figures.refused <= TARGETS.refused
      : figures.use >= TARGETS.use && figures.slowdown <= TARGETS.slowdown
    return { ...figures, isHealthy: phase.isHealthy === true, isMet }
  })
}
