// Real processes, each with an app and a Redis client of its own.
import { fork } from 'node:child_process'
import { once } from 'node:events'

const WORKER = new URL('fleet-worker.js', import.meta.url)

/** Gives the process's commands (see fleet-worker.js) as async functions, and `kill`. */
export function startWorker (t) {
  const child = fork(WORKER, { execArgv: [] })
  const exited = once(child, 'exit')
  const callers = new Map()
  let calls = 0
  child.on('message', ({ id, result }) => callers.get(id)(result))

  const command = name => (...args) => new Promise((resolve, reject) => {
    callers.set(++calls, resolve)
    exited.then(() => reject(new Error(`the worker ended during ${name}`)))
    child.send({ id: calls, name, args })
  })
  async function kill () {
    child.kill('SIGKILL')
    await exited
  }
  t.teardown(kill)
  return { kill, ...Object.fromEntries(['serve', 'acquire', 'release', 'finishHandlers', 'stats'].map(name => [name, command(name)])) }
}
