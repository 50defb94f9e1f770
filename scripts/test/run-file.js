import { spawn } from 'node:child_process'
import { once } from 'node:events'

const TIMEOUT_SECONDS = 180
const PASSING_LINE = /^\s*(ok \d|\d+\.\.\d+|# Subtest|TAP version|$)/

/** Runs one test file, and counts the top-level tests in its TAP. `details` is its output without what passed. */
export async function runFile ({ args, env }) {
  const child = spawn(process.execPath, args, {
    env: { ...process.env, ...env, TAP_TIMEOUT: String(TIMEOUT_SECONDS) },
    stdio: ['ignore', 'pipe', 'pipe']
  })
  const output = { stdout: '', stderr: '' }
  for (const name of Object.keys(output)) child[name].setEncoding('utf8').on('data', text => { output[name] += text })

  // For a file that tap cannot end. A process that the file started may hold the pipes open.
  const deadline = setTimeout(() => {
    child.kill('SIGKILL')
    child.stdout.destroy()
    child.stderr.destroy()
  }, (TIMEOUT_SECONDS + 30) * 1000)
  const [code, signal] = await once(child, 'close')
  clearTimeout(deadline)

  const lines = output.stdout.split('\n')
  const count = pattern => lines.filter(line => pattern.test(line)).length
  const skipped = count(/^ok \d.* # (SKIP|TODO)/)
  const endedBadly = code !== 0 || count(/^1\.\.[1-9]/) === 0
  return {
    passed: count(/^ok \d/) - skipped,
    failed: Math.max(count(/^not ok \d/), endedBadly ? 1 : 0),
    skipped,
    details: [...lines.filter(line => !PASSING_LINE.test(line)), `${output.stderr}Ended with ${signal ?? `code ${code}`}`].join('\n')
  }
}
