// npm run bench -- [part ...] [--only pattern] [--rounds count] [--seconds 1] [--write]
import { spawnSync } from 'node:child_process'
import { mkdtempSync, readFileSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { parseArgs } from 'node:util'
import { chart } from './chart.js'
import { PARTS } from './parts/index.js'
import { figures, machine, spreads } from './report.js'

function stop (message) {
  console.error(message)
  process.exit(1)
}

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { rounds: { type: 'string' }, seconds: { type: 'string', default: '1' }, only: { type: 'string' }, write: { type: 'boolean' } }
})
const whole = positionals.length === 0 && values.only === undefined

if (positionals.some(name => !Object.hasOwn(PARTS, name))) stop(`The parts are: ${Object.keys(PARTS).join(', ')}.`)
if (![values.rounds ?? '1', values.seconds].every(count => /^[1-9]\d*$/.test(count))) stop('--rounds and --seconds take a whole number above 0.')
if (values.write && !whole) stop('--write needs the whole benchmark, so that all figures come from one run.')
for (const program of ['wrk', process.env.REDIS_SERVER ?? 'redis-server']) {
  if (spawnSync(program, ['--version']).error) stop(`The benchmark needs ${program} on PATH. On Debian or Ubuntu: sudo apt-get install wrk redis-server`)
}

const only = new RegExp(values.only ?? '')
const results = {}
const failed = []
for (const name of positionals.length > 0 ? positionals : Object.keys(PARTS)) {
  const rounds = Number(values.rounds ?? PARTS[name].rounds)
  const start = performance.now()
  console.error(`${name}, rounds: ${rounds}`)
  try {
    results[name] = await PARTS[name].run({ rounds, seconds: Number(values.seconds), only })
    console.error(`${spreads(results[name])}\n  took ${Math.round((performance.now() - start) / 1000)} s`)
  } catch (error) {
    // The other parts' figures are still worth their minutes.
    console.error(error)
    failed.push(name)
  }
}

const report = `${machine()}\n\n${figures(Object.entries(results).map(([name, ofPart]) => PARTS[name].rows(ofPart)))}`
console.log(report)
if (failed.length > 0) stop(`Failed: ${failed.join(', ')}.${values.write ? ' Nothing was written.' : ''}`)

if (values.write) {
  const page = new URL('../docs/performance.md', import.meta.url)
  const block = /(<!-- figures -->)[^]*(<!-- end of figures -->)/
  writeFileSync(page, readFileSync(page, 'utf8').replace(block, (_, start, end) => `${start}\n${report}\n${end}`))
  writeFileSync(new URL('performance.svg', page), chart(results))

  const samplesFile = join(mkdtempSync(join(tmpdir(), 'fastify-limiter-bench-')), 'samples.json')
  writeFileSync(samplesFile, JSON.stringify(results))
  console.error(`Each round's samples are in ${samplesFile}`)
}
