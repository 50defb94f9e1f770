import { execFile } from 'node:child_process'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'

const SCRIPT = fileURLToPath(new URL('wrk.lua', import.meta.url))
/** A shared machine can change its speed by half within a second, so longer turns would not meet the same machine. */
const TURN_MS = 100

/** The loads under way. Only the first runs, and the others are stopped. */
const loads = []
let turnBeganAt, timer

function nextTurn () {
  const ended = loads.shift()
  ended.ranMs += performance.now() - turnBeganAt
  // This fails for one that has exited.
  if (ended.wrk.kill('SIGSTOP')) loads.push(ended)
  beginTurn()
}

function beginTurn () {
  clearTimeout(timer)
  turnBeganAt = performance.now()
  if (loads.length > 0) timer = setTimeout(nextTurn, loads[0].wrk.kill('SIGCONT') ? TURN_MS : 0)
}

/**
 * Each request names one of the `clients` in its x-client header. Loads that overlap take turns. Gives the figures that
 * wrk.lua prints, and `ranMs`, the length of this load's turns.
 */
export async function load (url, { connections = 64, clients = 10_000, seconds }) {
  // A request in flight also waits out all the other loads' turns, which can pass wrk's own two seconds.
  const finished = promisify(execFile)('wrk', ['-t1', '-T10s', `-c${connections}`, `-d${seconds}s`, '-s', SCRIPT, url, '--', clients])
  const own = { wrk: finished.child, ranMs: 0 }
  if (loads.push(own) === 1) beginTurn()
  else own.wrk.kill('SIGSTOP')
  own.wrk.once('exit', () => loads[0] === own && nextTurn())
  const { stdout } = await finished
  return { ...JSON.parse(stdout.trim().split('\n').at(-1)), ranMs: own.ranMs }
}
