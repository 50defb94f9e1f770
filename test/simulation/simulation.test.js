import t from 'tap'
import { neverReached } from './coverage.js'
import { PAST_FAULTS } from './past-faults.js'
import { Simulator } from './simulator.js'

/** Not every such short run reaches the rarest faults, so a new drawing may need another. */
const [FIRST_SEED, LAST_SEED] = [891, 1190]

t.setTimeout(600_000)
const simulator = new Simulator()
t.teardown(() => simulator.close())

t.test('the scenarios of some seeds show no fault, and reach every feature and fault', async t => {
  for (let seed = FIRST_SEED; seed <= LAST_SEED; seed++) {
    const { fault } = await simulator.run(simulator.scenarioOf(seed))
    t.equal(fault?.message, undefined, `npm run simulate -- --seed ${seed}`)
  }
  t.same(neverReached(simulator.reached), [])
})

t.test('past faults do not return', async t => {
  for (const [name, scenario] of Object.entries(PAST_FAULTS)) t.equal((await simulator.run(scenario)).fault?.message, undefined, name)
})

t.test('a seed replays exactly, whatever ran before it', async t => {
  const fresh = new Simulator()
  t.teardown(() => fresh.close())
  for (let seed = 8; seed > 0; seed--) {
    const logOn = async simulator => (await simulator.run(simulator.scenarioOf(seed), { withLog: true })).log
    t.equal(JSON.stringify(await logOn(fresh)), JSON.stringify(await logOn(simulator)), `seed ${seed}`)
  }
})
