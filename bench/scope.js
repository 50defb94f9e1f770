import { fork } from 'node:child_process'
import { once } from 'node:events'
import { startCluster, startRedis } from '../test/helpers/redis-server.js'

const CALL_TIMEOUT_MS = 120_000

/** Starts processes, and stops them all at its end. */
class Scope {
  #running = []

  async redis () {
    return this.own(await startRedis())
  }

  async cluster () {
    return this.own(await startCluster())
  }

  /** Gives a function that calls an export of tasks/`name`.js, in a process of its own so that none spoils another's compiled code. */
  async worker (name) {
    const child = fork(new URL('worker.js', import.meta.url), [name], { execArgv: ['--expose-gc', '--disable-warning=ExperimentalWarning'] })
    const exit = once(child, 'exit')
    this.own({ stop: () => child.kill('SIGKILL') && exit })
    const answer = async () => {
      const failure = exit.then(() => { throw new Error(`tasks/${name}.js failed`) })
      const [{ result }] = await Promise.race([once(child, 'message', { signal: AbortSignal.timeout(CALL_TIMEOUT_MS) }), failure])
      return result
    }
    await answer()
    return (task, options) => {
      child.send({ task, options })
      return answer()
    }
  }

  async end () {
    for (const started of this.#running.toReversed()) await started.stop()
  }

  /** `started.stop()` is called at the end. */
  own (started) {
    this.#running.push(started)
    return started
  }
}

export async function withScope (work) {
  const scope = new Scope()
  try {
    return await work(scope)
  } finally {
    await scope.end()
  }
}
