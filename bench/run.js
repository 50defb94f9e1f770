// npm run bench -- [part ...] [--rounds 15] [--seconds 1] [--only pattern] [--write]
import { spawnSync } from 'node:child_process'
import { readFileSync, writeFileSync } from 'node:fs'
import { parseArgs } from 'node:util'
import { chart } from './chart.js'
import { runGrowth } from './growth.js'
import { CASES, runCase } from './http.js'
import { runInProcess, runSizes } from './in-process.js'
import { details, machine, ratios } from './report.js'

const PARTS = {
  ...Object.fromEntries(Object.entries(CASES).map(([name, benchCase]) => [name, settings => runCase(benchCase, settings)])),
  inProcess: runInProcess,
  sizes: runSizes,
  growth: runGrowth
}

function stop (message) {
  console.error(message)
  process.exit(1)
}

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { rounds: { type: 'string', default: '15' }, seconds: { type: 'string', default: '1' }, only: { type: 'string' }, write: { type: 'boolean' } }
})
const settings = { rounds: Number(values.rounds), seconds: Number(values.seconds), only: new RegExp(values.only ?? '') }
const whole = positionals.length === 0 && values.only === undefined

if (positionals.some(part => !Object.hasOwn(PARTS, part))) stop(`The parts are: ${Object.keys(PARTS).join(', ')}.`)
if (![settings.rounds, settings.seconds].every(count => Number.isInteger(count) && count > 0)) stop('--rounds and --seconds take a whole number above 0.')
if (values.write && !whole) stop('--write needs the whole benchmark, so that all figures come from one run.')
for (const program of ['wrk', process.env.REDIS_SERVER ?? 'redis-server']) {
  if (spawnSync(program, ['--version']).error) stop(`The benchmark needs ${program} on PATH. On Debian or Ubuntu: sudo apt-get install wrk redis-server`)
}

const results = {}
for (const part of positionals.length > 0 ? positionals : Object.keys(PARTS)) results[part] = await PARTS[part](settings)

const report = [machine(settings), ...whole ? [ratios(results)] : [], details(results)].join('\n\n')
console.log(report)

if (values.write) {
  const page = new URL('../docs/performance.md', import.meta.url)
  writeFileSync(page, readFileSync(page, 'utf8').replace(/(<!-- figures -->)[^]*(<!-- end of figures -->)/, (_, start, end) => `${start}\n${report}\n${end}`))
  writeFileSync(new URL('performance.svg', page), chart(results))
}
