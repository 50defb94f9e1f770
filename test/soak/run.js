// npm run soak -- [--seconds 600] [--seed 1] [--rate 300]. audit.js states the bound that the limits are held to.
import { randomInt } from 'node:crypto'
import { parseArgs } from 'node:util'
import { soak } from './soak.js'

const defaults = { seconds: 600, seed: randomInt(1, 1e9), rate: 300 }
const { values } = parseArgs({ options: Object.fromEntries(Object.keys(defaults).map(name => [name, { type: 'string' }])) })
const options = { ...defaults }
for (const [name, text] of Object.entries(values)) {
  options[name] = Number(text)
  if (!/^\d+$/.test(text) || (name !== 'seed' && options[name] === 0)) {
    console.error(`--${name} is '${text}', but must be a whole number${name === 'seed' ? '' : ' above 0'}.`)
    process.exit(2)
  }
}

// Unlike the default ending, an exit stops Redis, also while it is frozen.
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(1))

console.log(`Soak with --seconds ${options.seconds} --seed ${options.seed} --rate ${options.rate} (requests a second)`)
const { failures, rounds, ...figures } = await soak({ ...options, log: console.log })
console.log(figures)
console.log(failures.length === 0 ? `Passed, through ${rounds.length} faults.` : `Failed:\n${failures.map(failure => `- ${failure}`).join('\n')}`)
process.exitCode = failures.length === 0 ? 0 : 1
