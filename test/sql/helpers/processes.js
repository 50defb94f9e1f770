import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { fileURLToPath } from 'node:url'

const WORKER = fileURLToPath(new URL('worker.js', import.meta.url))

/** Starts worker.js. `fileBlocks` is the size that no file of it may pass, in blocks of 512 bytes. */
export async function startWorker (t, settings, { fileBlocks } = {}) {
  const node = [process.execPath, '--disable-warning=ExperimentalWarning', WORKER, JSON.stringify(settings)]
  const [program, ...args] = fileBlocks === undefined ? node : ['sh', '-c', `ulimit -f ${fileBlocks} && exec "$@"`, 'sh', ...node]
  // A process that is killed leaves no coverage, and one without rights cannot write it.
  const child = spawn(program, args, { stdio: ['ignore', 'pipe', 'inherit', 'ipc'], env: { ...process.env, NODE_V8_COVERAGE: '' } })
  const closed = once(child, 'close')
  const answer = async () => (await Promise.race([once(child, 'message'), closed.then(() => { throw new Error('the worker ended') })]))[0]
  const kill = async () => {
    child.kill('SIGKILL')
    await closed
  }
  t.teardown(kill)
  await answer()
  return {
    child,
    kill,
    run (...task) {
      child.send(task)
      return answer()
    }
  }
}
