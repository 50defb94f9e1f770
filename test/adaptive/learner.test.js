// Single cases that the scenarios and the generated backends leave out.
import tap from 'tap'
import { Learner } from '#lib/limiter/adaptive/learner.js'
import { AdaptiveLimits } from '#lib/limiter/adaptive/limits.js'
import { Sample } from '#lib/limiter/adaptive/sample.js'
import { fakeTime, START } from '../helpers/fake-time.js'
import { BareProcess, figuresOf, Pool, simulate } from './pool.js'
import { meetsTargets } from './scenarios.js'

/** Each seed also begins at another moment of the period. */
const SEEDS = [1, 2, 3, 4, 5, 6, 7, 8]
const flood = (workers, seconds, ms = 50) => ({ workers, seconds, ms, spread: 'narrow', perSecond: 3000 * workers / ms })
const lowestLimit = seconds => Math.min(...seconds.map(({ limit }) => limit))

function protects (t, seconds) {
  const figures = figuresOf(seconds)
  t.ok(meetsTargets(figures), `use ${figures.use}, slowdown ${figures.slowdown}`)
}

/** `processesOf` is given the pool. */
function run (phases, processesOf) {
  const pool = new Pool(phases)
  pool.start(processesOf(pool))
  while (pool.step());
  return pool.seconds
}

tap.test('bursts of reports on a pool that is never full make nobody wait', async t => {
  const phase = { workers: 30, ms: 10, spread: 'narrow', perSecond: 100, seconds: 60, reports: { count: 24, ms: 500, everyMs: 3500 } }
  for (const seed of SEEDS) {
    for (const max of [37, 200]) t.equal(lowestLimit(simulate([phase], { seed, queue: 500, max: () => max })), max)
  }
})

tap.test('calls that go from 30 to 600 ms on a pool with room make nobody wait', async t => {
  const phases = [30, 600].map(ms => ({ workers: 40, ms, spread: 'narrow', perSecond: 40, seconds: 60 }))
  for (const seed of SEEDS) t.equal(lowestLimit(simulate(phases, { seed, queue: 500 })), 200)
})

tap.test('after a flood, a few very slow calls do not keep the limit down', async t => {
  // 2% of the calls take 2 s and the others 10 ms, so that 20 workers serve 400 a second.
  const pool = { workers: 20, ms: 49.8, spread: random => random() < 0.02 ? 2000 / 49.8 : 10 / 49.8 }
  const phases = [{ ...pool, perSecond: 1200, seconds: 30 }, { ...pool, perSecond: 152, seconds: 40 }]
  for (let seed = 1; seed <= 20; seed++) t.equal(figuresOf(simulate(phases, { seed }).slice(40)).heldUp, 0)
})

tap.test('an upstream that takes 20 at once and fails the rest gets a limit near 20', async t => {
  const phase = { workers: 20, ms: 100, spread: 'narrow', refusesInMs: 5, clients: 100, seconds: 40 }
  for (const seed of SEEDS.slice(0, 4)) {
    const seconds = simulate([phase], { seed, queue: 100 }).slice(20)
    const { use, failed } = figuresOf(seconds)
    const median = seconds.map(({ limit }) => limit).sort((a, b) => a - b)[10]
    t.ok(Math.abs(median - 20) <= 2 && use >= 0.9 && failed < 0.2, `limit ${median}, use ${use}, failed ${failed}`)
  }
})

tap.test('clients that await each answer are held back from the start, though half of the calls are cache hits', async t => {
  const phase = { workers: 10, ms: 25, spread: 'cached', clients: 60, seconds: 60 }
  for (const seed of SEEDS) protects(t, simulate([phase], { seed, queue: 100 }).slice(30))
})

tap.test('an overload that creeps up over minutes is found', async t => {
  const phases = Array.from({ length: 60 }, (_, step) => ({ ...flood(10, 3), perSecond: 120 + 3 * step }))
  protects(t, simulate(phases).slice(-30))
})

tap.test('a flood that ends in silence leaves no low limit behind', async t => {
  for (const seconds of [4, 6, 8, 30]) {
    const phases = [flood(10, seconds), { ...flood(10, 60), perSecond: 0 }, { ...flood(40, 10), perSecond: 400 }]
    t.equal(figuresOf(simulate(phases).slice(-10)).heldUp, 0)
  }
})

tap.test('a process that joins a flood gets a share, and does not take the queue for the baseline', async t => {
  const seconds = run([flood(30, 120, 100)], pool => {
    const [first, late] = [0, 1].map(() => new BareProcess(() => Math.floor(pool.now)))
    return [first, { request: (start, refuse) => pool.now < 30_000 ? refuse() : late.request(start, refuse) }]
  })
  protects(t, seconds.slice(70))
  t.ok(figuresOf(seconds.slice(70)).leastShare > 0.2)
})

tap.test('streams that hold most of the slots do not stop the other calls', async t => {
  const seconds = run([flood(10, 90)], pool => {
    const process = new BareProcess(() => Math.floor(pool.now))
    let streams = 0
    return [{
      request (start, refuse) {
        if (streams >= 30 || streams * 500 > pool.now) process.request(start, refuse)
        else process.request(() => streams++, refuse)
      }
    }]
  })
  protects(t, seconds.slice(45))
})

tap.test('a sample is complete even if a fifth of its calls never end', async t => {
  const sample = new Sample(200, 0, 0)
  const calls = Array.from({ length: 1000 }, (_, index) => sample.started(1, 1, index))
  const ends = calls.filter((_, index) => index % 5 > 0)
  t.ok(ends.some(call => sample.finished(call, false, 1, call.startedAt + 20)))
  t.equal(sample.ms, 20)
})

for (const stepMs of [-3_600_000, 3_600_000]) {
  tap.test(`it goes on adapting after the clock has stepped by ${stepMs} ms`, async t => {
    const seconds = run([flood(10, 20), flood(30, 60)], pool =>
      [new BareProcess(() => START + Math.floor(pool.now) + (pool.now > 16_010 ? stepMs : 0))])
    protects(t, seconds.slice(60))
  })
}

tap.test('calls that take no time on the clock leave the limit at max', async t => {
  t.equal(lowestLimit(simulate([{ workers: 2, seconds: 10, ms: 0.1, spread: 'narrow', perSecond: 10_000 }])), 200)
})

tap.test('it keeps a bounded number of keys, and among them those in use', async t => {
  const time = fakeTime(t)
  const limits = new AdaptiveLimits(1, () => {})
  const limitOf = key => limits.limitOf({ key, storeKey: key }, 30)
  const start = key => limits.started({ key, storeKey: key }, 30, 1)
  for (const key of ['idle', 'busy']) {
    const calls = Array.from({ length: 30 }, () => start(key))
    time.set(Date.now() + 100)
    for (const finish of calls) finish(true)
    t.equal(limitOf(key), 15)
  }
  for (let index = 0; index < 20_000; index++) start(index % 100 === 0 ? 'busy' : `key ${index}`)
  t.equal(limitOf('busy'), 15)
  t.equal(limitOf('idle'), 30)
})

tap.test('a limit that has no room to move tells of no change', async t => {
  for (const min of [10, 12]) {
    const changes = []
    const learner = new Learner(min, 10, limit => changes.push(limit))
    for (let round = 0; round < 8; round++) {
      const calls = Array.from({ length: 10 }, () => learner.started(1, 400 * round))
      learner.limited()
      for (const call of calls) learner.finished(call, round < 4, 400 * round + 400)
    }
    t.strictSame(changes, [])
  }
})
