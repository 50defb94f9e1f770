// npm test -- [file or folder ...] [--jobs count] [--slowest] [--fastify package]
// Each file is a program of its own. tap's runner would add a second of CPU to each, and to every process that it starts.
import { availableParallelism } from 'node:os'
import { parseArgs } from 'node:util'
import { findTestFiles } from './files.js'
import { printFile, printSlowest, printTotals } from './report.js'
import { runFile } from './run-file.js'

function stop (message) {
  console.error(message)
  process.exit(2)
}

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    // One more than the cores, since files spend a third of their time waiting for servers and timers.
    jobs: { type: 'string', default: String(availableParallelism() + 1) },
    slowest: { type: 'boolean' },
    fastify: { type: 'string' }
  }
})
if (!/^[1-9]\d*$/.test(values.jobs)) stop(`--jobs is '${values.jobs}', but must be a whole number above 0.`)

const paths = positionals.length > 0 ? positionals : ['test']
for (const path of paths) if (findTestFiles([path]).length === 0) stop(`There is no test file at ${path}.`)

// Unlike the default ending, an exit also stops the files that are running.
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(1))

const waiting = findTestFiles(paths)
const results = []
await Promise.all(Array.from({ length: Number(values.jobs) }, async () => {
  while (waiting.length > 0) {
    const result = await runFile(waiting.shift(), values)
    results.push(result)
    printFile(result)
  }
}))

if (values.slowest) printSlowest(results)
printTotals(results)
process.exitCode = results.some(({ failed }) => failed > 0) ? 1 : 0
