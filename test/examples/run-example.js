import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { fileURLToPath } from 'node:url'
import { until } from '../helpers/redis-server.js'

/** Runs an example as a user would, on a free port. `interrupt` presses Ctrl-C and gives the exit code. */
export async function runExample (t, name, env) {
  const child = spawn(process.execPath, [fileURLToPath(new URL(`../../examples/${name}`, import.meta.url))], {
    env: { PATH: process.env.PATH, PORT: '0', ...env },
    stdio: ['ignore', 'pipe', 'inherit']
  })
  const exited = once(child, 'close')
  t.teardown(() => child.kill('SIGKILL'))
  let output = ''
  child.stdout.on('data', chunk => { output += chunk })
  await until(() => output.includes('curl') || child.exitCode !== null)

  return {
    url: /http:\/\/127\.0\.0\.1:\d+/.exec(output)[0],
    output: () => output,
    async interrupt () {
      child.kill('SIGINT')
      return (await exited)[0]
    }
  }
}
