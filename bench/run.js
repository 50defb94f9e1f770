// npm run bench -- [part or part/measurement ...] [--against commit] [--only pattern] [--no-peers] [--rounds count] [--seconds 1] [--write]
import { spawnSync } from 'node:child_process'
import { parseArgs } from 'node:util'
import { table, times } from './format.js'
import { writeFigures } from './page.js'
import { PARTS } from './parts/index.js'
import { buildCommit } from './release.js'

/** A figure that costs this much more than the earlier commit's is marked. */
const TOLERANCE = 1.1

function stop (message) {
  console.error(message)
  process.exit(1)
}

const text = { type: 'string' }
const flag = { type: 'boolean' }
const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { against: text, only: text, 'no-peers': flag, rounds: text, seconds: { ...text, default: '1' }, write: flag }
})

const known = Object.entries(PARTS).flatMap(([name, { measurements = [] }]) => [name, ...measurements.map(measurement => `${name}/${measurement}`)])
const isPartial = values.only !== undefined || values['no-peers'] || positionals.some(name => name.includes('/'))

if (positionals.some(name => !known.includes(name))) stop(`Choose from: ${known.join(', ')}.`)
if (![values.rounds ?? '1', values.seconds].every(count => /^[1-9]\d*$/.test(count))) stop('--rounds and --seconds take a whole number above 0.')
if (values.write && isPartial) stop('--write needs whole parts, with all their contenders.')

const settings = {
  seconds: Number(values.seconds),
  only: new RegExp(values.only ?? ''),
  peers: !values['no-peers'],
  release: values.against && buildCommit(values.against)
}
const changes = []
const failed = []

async function runPart (name) {
  const [partName, measurement] = name.split('/')
  const part = PARTS[partName]
  const missing = part.programs?.find(program => spawnSync(program, ['--version']).error)
  if (missing) throw new Error(`This part needs ${missing} on PATH.`)
  const results = await part.run({ ...settings, names: measurement && [measurement], rounds: values.rounds ? Number(values.rounds) : part.rounds })
  if (part.spreads) console.error(part.spreads(results))
  console.log(`\n${part.report(results)}\n`)
  changes.push(...(part.changes?.(results) ?? []).map(([what, ratio]) => [name, what, times(ratio), ratio > TOLERANCE ? 'WORSE' : '']))
  if (values.write) writeFigures(name, part, results)
}

for (const name of positionals.length > 0 ? positionals : Object.keys(PARTS)) {
  const start = performance.now()
  console.log(`## ${name}`)
  await runPart(name).catch(error => {
    console.error(error)
    failed.push(name)
  })
  console.error(`${name} took ${Math.round((performance.now() - start) / 1000)} s\n`)
}

if (changes.length > 0) console.log(`## Against ${values.against}\n\n${table(['Part', 'Figure', 'Cost now: below 1 is better', ''], changes)}`)
if (failed.length > 0) stop(`Failed: ${failed.join(', ')}.`)
