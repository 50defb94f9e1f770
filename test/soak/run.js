// npm run soak -- [--seconds 600] [--seed 1] [--rate 300] [--place single|tls|sentinel|cluster]
// audit.js and ledger.js state the bounds that the limits are held to.
import { randomInt } from 'node:crypto'
import { parseArgs } from 'node:util'
import { PLACES } from './places.js'
import { soak } from './soak.js'

const defaults = { seconds: 600, seed: randomInt(1, 1e9), rate: 300 }
const names = [...Object.keys(defaults), 'place']
const { place = 'single', ...values } = parseArgs({ options: Object.fromEntries(names.map(name => [name, { type: 'string' }])) }).values
if (!Object.hasOwn(PLACES, place)) {
  console.error(`--place is '${place}', but must be one of ${Object.keys(PLACES).join(', ')}.`)
  process.exit(2)
}
const options = { ...defaults, place }
for (const [name, text] of Object.entries(values)) {
  options[name] = Number(text)
  if (!/^\d+$/.test(text) || (name !== 'seed' && options[name] === 0)) {
    console.error(`--${name} is '${text}', but must be a whole number${name === 'seed' ? '' : ' above 0'}.`)
    process.exit(2)
  }
}

// Unlike the default ending, an exit stops Redis, also while it is frozen.
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(1))

console.log(`Soak with --place ${place} --seconds ${options.seconds} --seed ${options.seed} --rate ${options.rate} (requests a second)`)
const { failures, rounds, ...figures } = await soak({ ...options, log: console.log })
console.log(figures)
console.log(failures.length === 0 ? `Passed, through ${rounds.length} faults.` : `Failed:\n${failures.map(failure => `- ${failure}`).join('\n')}`)
process.exitCode = failures.length === 0 ? 0 : 1
