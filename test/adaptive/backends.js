// Generates backends and traffic from a seed, and compares the adaptive limit on each with a fixed `max`.
import { figuresOf, seeded, simulate } from './pool.js'

const MAX = 200
/** Each story has calm before and after its event. An overload is judged in its last part, and may take a while to clear. */
const SECONDS = { calm: 30, event: 90, judged: 40, clearing: 20, after: 40 }

/** `load` is a part of what the pool can serve. */
const at = (load, pool, more) => ({ ...pool, perSecond: load * pool.workers * 1000 / pool.ms, ...more })
const steps = (count, phaseOf) => Array.from({ length: count }, (_, step) => ({ ...phaseOf(step), seconds: SECONDS.event / count }))
const third = ({ workers }) => ({ workers: Math.ceil(workers / 3) })

/** Each gives the calm load, and then the phases of the event. */
export const KEEPS_UP = {
  'Gets five times slower while traffic doubles': pool => [0.05, at(0.1, pool, { ms: 5 * pool.ms })],
  'Gets slower under evenly paced calls': pool => [0.08, at(0.08, pool, { ms: 8 * pool.ms, isPaced: true })],
  'Has bursts of reports': pool =>
    [0.1, at(0.1, pool, { reports: { count: Math.floor(0.7 * pool.workers), ms: 10 * pool.ms, everyMs: 1500 + 14 * pool.ms } })],
  'Fails a third of its calls, at any load': pool => [0.4, at(0.4, pool, { failing: 1 / 3 })],
  'Is down for ten seconds at a time': pool => [0.4, ...steps(9, step => at(0.4, pool, { failing: step % 3 === 0 ? 1 : 0 }))],
  'Also serves streams': pool => [0.3, at(0.3, pool, { streams: 0.02 })],
  'Takes on a batch job': pool => [0.1, at(0.1, pool, { clients: Math.floor(pool.workers / 2) })],
  'Sees its traffic grow sixfold': pool => [0.1, ...steps(6, step => at(0.1 * (step + 1), pool))]
}

export const OVERLOADED = {
  'Is flooded': pool => [0.4, at(3, pool)],
  Thrashes: pool => [0.4, at(2, pool, { contention: 0.1 })],
  'Times calls out': pool => [0.4, at(2, pool, { timeoutMs: 8 * pool.ms })],
  'Refuses the excess': pool => [0.4, at(2, pool, { refusesInMs: pool.ms / 10 })],
  'Loses workers': pool => [0.6, at(0.6, pool, third(pool))],
  'Slows in a flood': pool => [0.4, ...steps(3, step => at(2, pool, { ms: step === 0 ? pool.ms : 2 * pool.ms }))],
  'Fills up gradually': pool => [0.6, ...steps(10, step => at(0.9 + 0.1 * step, pool))],
  'Has awaiting clients': pool => [0.3, { ...pool, clients: 5 * pool.workers }]
}

export function draw (kind, seed) {
  const random = seeded(seed)
  const pick = (...options) => options[Math.floor(random() * options.length)]
  const workers = 8 + Math.floor(32 * random())
  const perSecond = 80 * 4 ** random()
  const pool = { workers, ms: 1000 * workers / perSecond, spread: pick('narrow', 'exponential', 'logNormal', 'cached') }
  const [calm, ...event] = (KEEPS_UP[kind] ?? OVERLOADED[kind])(pool)
  const phases = [at(calm, pool, { seconds: SECONDS.calm }), ...event, at(calm, pool, { seconds: SECONDS.after })]
  return {
    phases: phases.map(phase => ({ seconds: SECONDS.event, ...phase })),
    set: { seed, processes: workers >= 16 ? pick(1, 1, 2, 4) : 1, queue: event[0].clients ? 200 : pick(0, 50) }
  }
}

/**
 * On a backend that keeps up, it does harm if it holds up 1% more of the requests than its own `max` would. An overload
 * is compared with the `max` that somebody who knew the pool would choose. There it also does harm if it serves a quarter
 * less than either `max`. It protects if it serves 90% as much, at most 1.5 times as slowly, with few more failures.
 */
export function judge (kind, seed) {
  const { phases, set } = draw(kind, seed)
  const isOverload = kind in OVERLOADED
  const byHand = ({ workers, refusesInMs }) => Math.ceil((refusesInMs ? 1 : 1.25) * workers / set.processes)
  const fixedAt = max => simulate(phases, { ...set, adaptive: false, max })
  const runs = [simulate(phases, { ...set, max: () => MAX }), fixedAt(isOverload ? byHand : () => MAX)]

  const end = SECONDS.calm + SECONDS.event
  const isHealthy = (_, second) => !isOverload || second < SECONDS.calm || second >= end + SECONDS.clearing
  const [heldUp, heldUpIfFixed] = runs.map(seconds => figuresOf(seconds.filter(isHealthy)).heldUp)
  const lateInEvent = seconds => figuresOf(seconds.slice(end - SECONDS.judged, end))
  const [learnt, fixed] = runs.map(lateInEvent)
  const [served, slower] = [learnt.served / fixed.served, learnt.slowdown / fixed.slowdown]
  return {
    served,
    slower,
    heldUp: heldUp - heldUpIfFixed,
    harms: heldUp > heldUpIfFixed + 0.01 || (served < 0.75 && learnt.served < 0.75 * lateInEvent(fixedAt(() => MAX)).served),
    protects: served >= 0.9 && slower <= 1.5 && learnt.failed <= fixed.failed + 0.25
  }
}
