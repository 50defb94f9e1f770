// npm run simulate -- --seed N --minutes M. See docs/simulator.md.
import { randomInt } from 'node:crypto'
import { inspect, parseArgs } from 'node:util'
import { neverReached } from './coverage.js'
import { Simulator } from './simulator.js'

/** A shorter run may well miss a rare fault by chance. */
const SCENARIOS_TO_REACH_ALL = 1000

const { values: options } = parseArgs({
  options: {
    seed: { type: 'string' },
    minutes: { type: 'string' },
    shrink: { type: 'string', default: '300' },
    off: { type: 'string', default: '' },
    log: { type: 'boolean', default: false },
    'keep-going': { type: 'boolean', default: false }
  }
})

function numberOf (name, byDefault) {
  const value = Number(options[name] ?? byDefault)
  if (!(value >= 0)) throw new Error(`--${name} must be a number of 0 or more, and is '${options[name]}'`)
  return value
}

const firstSeed = numberOf('seed', randomInt(1e9))
const minutes = numberOf('minutes', options.seed === undefined ? 1 : 0)
const shrinkTries = numberOf('shrink')
const off = options.off.split(',').filter(Boolean)
const simulator = new Simulator({ off })
const seconds = () => (performance.now() / 1000).toFixed(1)
const lineOf = ({ at, process, type, order, contextId, ...details }) =>
  `${String(at).padStart(9)} ${process ?? ' '} ${type} ${JSON.stringify(details).replace(/^{|"|}$/g, '')}`

async function explain (seed, { check }) {
  const scenario = await simulator.shrink(seed, check, shrinkTries)
  const { fault, log } = await simulator.run(scenario, { withLog: options.log })
  console.log(`\n${inspect(scenario, { depth: null, breakLength: 200, compact: 4 })}\n`)
  if (log) console.log(log.map(lineOf).join('\n'))
  console.log(`In this scenario: ${fault?.message}`)
  console.log(`Replay: npm run simulate -- --seed ${seed} --log${off.length > 0 ? ` --off ${off}` : ''}`)
}

let seed = firstSeed
let faults = 0
do {
  const { fault } = await simulator.run(simulator.scenarioOf(seed))
  if (fault !== undefined) {
    faults++
    console.log(`Seed ${seed} fails '${fault.check}' after ${seconds()} s: ${fault.message.split('\n')[0]}`)
    if (!options['keep-going']) await explain(seed, fault)
  }
  seed++
} while (performance.now() < minutes * 60_000 && (faults === 0 || options['keep-going']))
await simulator.close()

const missed = seed - firstSeed >= SCENARIOS_TO_REACH_ALL ? neverReached(simulator.reached) : []
if (faults === 0) console.log(Object.fromEntries([...simulator.reached].sort()))
if (missed.length > 0) console.log(`Never took effect: ${missed.join(', ')}`)
console.log(`Seeds ${firstSeed} to ${seed - 1} in ${seconds()} s: ${faults} failed`)
process.exitCode = faults + missed.length > 0 ? 1 : 0
