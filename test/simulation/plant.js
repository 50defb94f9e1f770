// Measures the simulator: plants each fault of planted-faults.js in a copy of the build, and runs seeds until one fails.
// node test/simulation/plant.js [--seed N] [words from a fault's name ...]
import { createHash } from 'node:crypto'
import { cpSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { fileURLToPath, pathToFileURL } from 'node:url'
import { parseArgs } from 'node:util'
import { LUA, PLANTED_FAULTS } from './planted-faults.js'
import { Simulator } from './simulator.js'

const ROOT = fileURLToPath(new URL('../..', import.meta.url))
const CPU_LIMIT_SECONDS = 120

const { values: options, positionals: words } = parseArgs({ options: { seed: { type: 'string', default: '1' } }, allowPositionals: true })
const chosen = PLANTED_FAULTS.filter(({ name }) => words.length === 0 || words.some(word => name.includes(word)))
if (chosen.length === 0) throw new Error(`no planted fault has '${words.join("' or '")}' in its name`)

function patched ({ name, file, find, replace }) {
  const parts = readFileSync(join(ROOT, 'build/lib', file), 'utf8').split(find)
  // The build writes a Lua block out in each place that uses it.
  if (file === LUA ? parts.length < 2 : parts.length !== 2) throw new Error(`'${name}' is out of date: ${file} has its text ${parts.length - 1} times`)
  return file === LUA ? parts.join(replace).replace(/{"source".*}$/gm, withNewHash) : parts.join(replace)
}

function withNewHash (script) {
  const { source } = JSON.parse(script)
  return JSON.stringify({ source, sha: createHash('sha1').update(source).digest('hex') })
}

function copyWith (fault) {
  const copy = mkdtempSync(join(tmpdir(), 'fastify-limiter-planted-'))
  for (const path of ['package.json', 'build', 'test/simulation']) cpSync(join(ROOT, path), join(copy, path), { recursive: true })
  symlinkSync(join(ROOT, 'node_modules'), join(copy, 'node_modules'))
  writeFileSync(join(copy, 'build/lib', fault.file), patched(fault))
  return copy
}

/** A seed counts only if it passes on the real build. */
async function hunt (planted, real) {
  const start = await planted.cpuSeconds()
  for (let seed = Number(options.seed); ; seed++) {
    const scenario = planted.scenarioOf(seed)
    const { fault } = await planted.run(scenario)
    const seconds = await planted.cpuSeconds() - start
    if (seconds > CPU_LIMIT_SECONDS) return undefined
    if (fault !== undefined && (await real.run(scenario)).fault === undefined) return { seed, seconds, check: fault.check }
  }
}

// An outdated patch should stop the run before it has taken minutes.
chosen.forEach(patched)
const real = new Simulator()
for (const fault of chosen) {
  const copy = copyWith(fault)
  const planted = new Simulator({ worker: pathToFileURL(join(copy, 'test/simulation/worker.js')) })
  const found = await hunt(planted, real).finally(() => planted.close()).finally(() => rmSync(copy, { recursive: true }))
  console.log(`${fault.name.padEnd(64)} ${found ? `seed ${found.seed}, ${found.seconds.toFixed(1)} s of CPU, '${found.check}'` : 'NOT FOUND'}`)
  if (!found) process.exitCode = 1
}
await real.close()
