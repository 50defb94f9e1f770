// What the scenarios leave out.
import tap from 'tap'
import { Controller } from '#lib/limiter/adaptive/controller.js'
import { AdaptiveLimits } from '#lib/limiter/adaptive/limits.js'
import { fakeTime, START } from '../helpers/fake-time.js'
import { BareProcess, Pool, simulate } from './pool.js'
import { figuresOf, TARGETS } from './scenarios.js'

const newController = () => new Controller(1, 200)
const flood = (workers, seconds) => ({ workers, seconds, ms: 20, spread: 'narrow', perSecond: 150 * workers })

function meetsTargets (t, seconds) {
  const { use, slowdown } = figuresOf(seconds)
  t.ok(use >= TARGETS.use && slowdown <= TARGETS.slowdown, `use ${use}, slowdown ${slowdown}`)
}

/** `processesOf` is given the pool. */
function run (phases, processesOf) {
  const pool = new Pool(1)
  const step = pool.stepper(phases, processesOf(pool))
  while (step());
  return pool.seconds
}

tap.test('clients that wait for each answer are held back, though they never reach the limit', async t => {
  const seconds = run([{ ...flood(30, 5), perSecond: 1000 }, { ...flood(10, 50), perSecond: 20_000 }], pool => {
    const process = new BareProcess(newController(), () => Math.floor(pool.now), 100)
    let idleClients = 30
    return [{
      request (start) {
        if (idleClients === 0) return
        idleClients--
        process.request(release => start(failed => {
          idleClients++
          release(failed)
        }))
      }
    }]
  })
  meetsTargets(t, seconds.slice(25))
})

tap.test('an overload that creeps up over minutes is found', async t => {
  const phases = Array.from({ length: 60 }, (_, step) => ({ ...flood(10, 3), perSecond: 300 + 5 * step }))
  meetsTargets(t, simulate(phases, newController).slice(-30))
})

tap.test('a process that joins a flood gets a share, and does not take the queue for the baseline', async t => {
  const seconds = run([flood(30, 120)], pool => {
    const [first, late] = [0, 1].map(() => new BareProcess(newController(), () => Math.floor(pool.now), 0))
    return [first, { request: (start, refuse) => pool.now < 30_000 ? refuse() : late.request(start, refuse) }]
  })
  meetsTargets(t, seconds.slice(50))
  t.ok(figuresOf(seconds.slice(50)).leastShare > 0.2)
})

tap.test('streams that hold most of the slots do not stop the other calls', async t => {
  const seconds = run([flood(10, 90)], pool => {
    const process = new BareProcess(newController(), () => Math.floor(pool.now), 0)
    let streams = 0
    return [{
      request (start, refuse) {
        if (streams >= 30 || streams * 500 > pool.now) process.request(start, refuse)
        else process.request(() => streams++, refuse)
      }
    }]
  })
  t.ok(seconds.slice(45).every(({ served }) => served[0] > 0), 'calls finish in each second')
})

for (const stepMs of [-3_600_000, 3_600_000]) {
  tap.test(`it goes on adapting after the clock has stepped by ${stepMs} ms`, async t => {
    const seconds = run([flood(10, 10), flood(40, 44)], pool =>
      [new BareProcess(newController(), () => START + Math.floor(pool.now) + (pool.now > 8010 ? stepMs : 0), 0)])
    meetsTargets(t, seconds.slice(30))
  })
}

tap.test('calls that take no time on the clock leave a limit that is a number', async t => {
  const seconds = simulate([{ workers: 2, seconds: 10, ms: 0.1, spread: 'narrow', perSecond: 10_000 }], newController)
  t.ok(seconds.every(({ limit }) => Number.isInteger(limit) && limit >= 10))
})

tap.test('it keeps a bounded number of keys, and among them those in use', async t => {
  const time = fakeTime(t)
  const limits = new AdaptiveLimits(1, () => {})
  const limitOf = key => limits.limitOf({ key, storeKey: key }, 25)
  const start = key => limits.started({ key, storeKey: key }, 25, 1)
  for (const key of ['idle', 'busy']) {
    for (let round = 0; round < 3; round++) {
      const calls = Array.from({ length: limitOf(key) }, () => start(key))
      limits.limited(key)
      time.set(Date.now() + 100)
      for (const call of calls) limits.finished(call, false)
    }
    t.equal(limitOf(key), 25)
  }
  for (let index = 0; index < 20_000; index++) start(index % 100 === 0 ? 'busy' : `key ${index}`)
  t.equal(limitOf('busy'), 25)
  t.equal(limitOf('idle'), 10)
})
