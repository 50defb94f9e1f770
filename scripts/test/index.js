// Runs each test file in a process of its own, and prints only what failed, the coverage and the totals.
// With arguments, it runs the files whose paths start with one of them, and measures no coverage.
import { readdirSync } from 'node:fs'
import { availableParallelism } from 'node:os'
import { reportCoverage, startCoverage } from './coverage.js'
import { runFile } from './run-file.js'

const prefixes = process.argv.slice(2)
const isWholeSuite = prefixes.length === 0
const files = readdirSync('test', { recursive: true })
  .map(path => `test/${path}`)
  .filter(path => path.endsWith('.test.js') && (isWholeSuite || prefixes.some(prefix => path.startsWith(prefix))))
  .sort()
if (files.length === 0) throw new Error(`No test file starts with ${prefixes.join(' or ')}`)

const env = isWholeSuite ? startCoverage() : {}
const jobs = [
  ...files.map(file => ({ title: file, args: [file], env })),
  ...files.filter(file => file.startsWith('test/http/'))
    .map(file => ({ title: `${file} on Fastify 5.0.0`, args: ['--import', './test/helpers/oldest-fastify.js', file] }))
]

const totals = { passed: 0, failed: 0, skipped: 0 }
const failedTitles = []

async function work () {
  for (let job = jobs.shift(); job !== undefined; job = jobs.shift()) {
    const result = await runFile(job)
    for (const outcome of Object.keys(totals)) totals[outcome] += result[outcome]
    if (result.failed > 0) failedTitles.push(job.title)
    process.stdout.write(result.failed > 0 ? `\n\nFAIL ${job.title}\n${result.details}\n\n` : '.')
  }
}

console.log(`\nRunning ${files.length} test files, those of test/http also on Fastify 5.0.0`)
await Promise.all(Array.from({ length: availableParallelism() }, work))
console.log('\n')

if (isWholeSuite) await reportCoverage()
for (const title of failedTitles) console.log(`FAIL ${title}`)
if (totals.skipped > 0) console.log(`${totals.skipped} skipped`)
console.log(`${totals.passed} passed, ${totals.failed} failed`)
process.exitCode = totals.failed > 0 ? 1 : 0
