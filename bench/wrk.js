import { execFile } from 'node:child_process'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'

const SCRIPT = fileURLToPath(new URL('wrk.lua', import.meta.url))

/** Each request names one of the `clients` in its x-client header. Gives the figures that wrk.lua prints. */
export async function load (url, { connections = 64, clients = 10_000, seconds }) {
  const { stdout } = await promisify(execFile)('wrk', ['-t1', `-c${connections}`, `-d${seconds}s`, '-s', SCRIPT, url, '--', clients])
  return JSON.parse(stdout.trim().split('\n').at(-1))
}
