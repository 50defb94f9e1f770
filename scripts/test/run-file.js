import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { text } from 'node:stream/consumers'

/** tap ends a test after this long, unless the test has a timeout of its own. */
const TEST_TIMEOUT_SECONDS = 180
/** For a file that hangs where tap cannot end it. */
const FILE_TIMEOUT_MS = 600_000

/** Tests cause these on purpose: mock timers and node:sqlite, ours, and Node's for the Connection header that Fastify sets on HTTP/2. */
const EXPECTED_WARNINGS = ['ExperimentalWarning', 'FastifyLimiterWarning', 'UnsupportedWarning']
const OTHER_FASTIFY = new URL('../../test/helpers/other-fastify.js', import.meta.url).href

/** Node cannot tell the CPU time of a child, but the shell's `times` can. */
const TIMED = '"$@" 3>&-; status=$?; times >&3; exit $status'
const TEST_RESULT = /^(not )?ok \d+.*?( # (?:SKIP|TODO)\b.*)?$/gm

/** Ends the file with all the servers that it has started. */
function killGroup ({ pid }) {
  try {
    process.kill(-pid, 'SIGKILL')
  } catch {
    // None of them is left.
  }
}

const running = new Set()
process.on('exit', () => running.forEach(killGroup))

function countTests (output, exitedWell) {
  const counts = { passed: 0, failed: 0, skipped: 0 }
  for (const [, failed, skipped] of output.matchAll(TEST_RESULT)) counts[skipped ? 'skipped' : failed ? 'failed' : 'passed']++
  // A file can crash, or stop before its plan, with no test that failed.
  if (!exitedWell || !/^1\.\.\d/m.test(output)) counts.failed ||= 1
  return counts
}

const totalSeconds = times => [...times.matchAll(/(\d+)m([\d.]+)s/g)].reduce((sum, [, minutes, seconds]) => sum + 60 * minutes + Number(seconds), 0)

/** `fastify` names a package that takes Fastify's place. */
export async function runFile (file, { fastify }) {
  const flags = [...EXPECTED_WARNINGS.map(name => `--disable-warning=${name}`), ...fastify ? [`--import=${OTHER_FASTIFY}`] : []]
  const start = performance.now()
  const child = spawn('sh', ['-c', TIMED, 'sh', process.execPath, ...flags, file], {
    env: { TAP_TIMEOUT: TEST_TIMEOUT_SECONDS, ...process.env, FASTIFY_PACKAGE: fastify },
    stdio: ['ignore', 'pipe', 'pipe', 'pipe'],
    detached: true
  })
  running.add(child)
  const streams = Promise.all(child.stdio.slice(1).map(text))
  const timer = setTimeout(killGroup, FILE_TIMEOUT_MS, child)
  const [status] = await once(child, 'exit')
  clearTimeout(timer)
  killGroup(child)
  running.delete(child)

  const [output, errorOutput, times] = await streams
  const seconds = (performance.now() - start) / 1000
  return { file, status, output, errorOutput, seconds, cpuSeconds: totalSeconds(times), ...countTests(output, status === 0) }
}
