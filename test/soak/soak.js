// Rounds of load, each with one fault in its middle. After each the load pauses, and nothing may be left.
import { setTimeout as sleep } from 'node:timers/promises'
import { AppProcess } from './app-process.js'
import { findExcesses, heapFloors, keepsGrowing } from './audit.js'
import { Ledger } from './ledger.js'
import { Load } from './load.js'
import { untilNone } from './patience.js'
import { PLACES } from './places.js'
import { APPS, LEDGER_MAX, POLICIES } from './policies.js'
import { seededRandom } from './random.js'

const HEAP_SAMPLES = 30
const EXPIRY_OF_EACH_KEY = `
local expiries = {}
for i, key in ipairs(redis.call('KEYS', '*')) do expiries[i] = redis.call('PTTL', key) end
return expiries`

/** Runs for about `seconds`, and at least until each kind of fault has come once. An empty `failures` is a pass. */
export async function soak ({ seconds, seed, rate = 300, place = 'single', log = () => {} }) {
  const random = seededRandom(`faults ${seed}`)
  const failures = new Set()
  const admissions = []
  const restarts = []
  const heap = []
  const rounds = []
  const apps = []
  let ledger
  let ledgerWithoutRedis = 0
  const onFailure = failure => failures.add(failure)
  const redis = await PLACES[place]()
  const load = new Load({ apps, rate, random: seededRandom(`load ${seed}`), onFailure })
  const startApp = () => AppProcess.start(redis.target, { onAdmission: admission => admissions.push(admission), onFailure })
  const askAll = question => Promise.all(apps.map(app => app.ask(question)))
  const untilAll = (down, when) => untilNone(async () => (await askAll('isDown')).includes(!down) ? [`the store counts as ${down ? 'up' : 'down'}`] : [], when)
  const calm = () => sleep(Math.min(8000, 1000 + seconds * 15) * random.between(70, 130) / 100)

  /** More than any process's share. */
  const meanwhile = () => ledger.spend(LEDGER_MAX / 2)

  /** Lasts until every app has stopped waiting for Redis, so that one which never does cannot sit it out. */
  async function outage () {
    await untilAll(true, 'with Redis gone')
    await meanwhile()
    await sleep(random.between(300, Math.min(2500, 500 + seconds * 10)))
  }

  function dataLost () {
    restarts.push(Date.now())
    ledger.dataLost()
  }

  const faults = {
    ...redis.faults,
    async 'app overworked' () {
      const app = random.pick(apps)
      const before = await app.ask('outages')
      await app.ask('stall')
      if (!await app.ask('burst')) onFailure('a burst was not counted exactly')
      if (await app.ask('outages') > before) onFailure('a stall or a burst was taken for an outage')
    },
    async 'app killed' () {
      // The first lives throughout, since its heap is watched.
      const victim = random.between(1, APPS - 1)
      await apps[victim].kill()
      apps[victim] = await startApp()
    }
  }

  async function leftovers () {
    const askMasters = async (...words) => (await Promise.all(redis.masters().map(master => master.command(...words)))).flat()
    const expiries = await askMasters('EVAL', EXPIRY_OF_EACH_KEY, 0)
    const channels = await askMasters('PUBSUB', 'CHANNELS', '*freed')
    return [...(await askAll('leftovers')).flat(), ...expiries.includes(-1) ? ['a key never expires'] : [], ...channels.map(() => 'a subscription')]
  }

  async function round (fault) {
    ledger = new Ledger(apps, rounds.length)
    load.start()
    await ledger.spend(LEDGER_MAX / 6)
    await calm()
    await faults[fault]({ outage, meanwhile, dataLost, random })
    await untilAll(false, `after ${fault}`)
    await calm()
    await load.pause()
    await untilNone(leftovers, `left after ${fault}`)
    await untilNone(() => ledger.unpaid(), `after ${fault}`)
    ledger.overdrafts().forEach(onFailure)
    ledgerWithoutRedis += ledger.admittedWithoutRedis
    rounds.push(fault)
  }

  /** One at a time, or on a busy machine the app would do nothing but collect garbage. */
  let sample
  function sampleHeap () {
    sample ??= apps[0].ask('heapBytes').then(bytes => heap.push(bytes), error => onFailure(error.message)).then(() => { sample = undefined })
  }

  let sampling
  try {
    while (apps.length < APPS) apps.push(await startApp())
    const start = performance.now()
    const elapsed = () => (performance.now() - start) / 1000
    sampling = setInterval(sampleHeap, Math.max(1000, seconds * 1000 / HEAP_SAMPLES))
    const kinds = Object.keys(faults)
    for (const coming = []; failures.size === 0 && (rounds.length < kinds.length || elapsed() < seconds);) {
      if (coming.length === 0) coming.push(...random.shuffled(kinds))
      await round(coming.pop())
      log(`${elapsed().toFixed(0).padStart(4)} s  ${rounds.at(-1).padEnd(15)}  ${admissions.length} charges, heap ${(heap.at(-1) / 2 ** 20).toFixed(1)} MiB`)
    }
    clearInterval(sampling)
    findUntested(admissions, await askAll('stats')).forEach(onFailure)
    for (const app of apps) for (const left of await app.close()) onFailure(`left after close: ${left}`)
  } catch (error) {
    onFailure(error.message)
  } finally {
    clearInterval(sampling)
    await Promise.all(apps.map(app => app.kill()))
    load.stop()
    await redis.stop()
  }

  const floors = heapFloors(heap)
  if (keepsGrowing(floors)) onFailure(`the heap keeps growing: ${floors.join(', ')} bytes`)
  findExcesses(admissions, restarts).forEach(onFailure)
  return {
    failures: [...failures],
    rounds,
    endings: load.endings,
    charges: admissions.length,
    chargesWithoutRedis: admissions.filter(({ degraded }) => degraded).length,
    ledgerWithoutRedis,
    heapFloors: floors
  }
}

/** A limit that admits nothing, or was never reached, is kept too easily. */
function findUntested (admissions, statsOfApps) {
  return Object.keys(POLICIES).flatMap(name => [
    ...admissions.some(({ policy, degraded }) => policy === name && !degraded) ? [] : [`Redis admitted nothing under ${name}`],
    ...statsOfApps.some(stats => stats[name].rejected > 0) ? [] : [`nothing was refused under ${name}`]
  ])
}
