// Counts a program's instructions in user space. Unlike its CPU time, they hardly depend on what else the machine does.
import { execFile, spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdtempSync, readFileSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { promisify } from 'node:util'
import { Redis } from 'ioredis'
import { freePort, HOST } from '../test/helpers/redis-server.js'
import { REDIS_SERVER } from './page.js'

/** Valgrind writes a count each time that the program enters the C function `marker`. Each is of the time since the one before. */
function counter (scope, marker) {
  const folder = mkdtempSync(join(tmpdir(), 'fastify-limiter-bench-'))
  scope.own({ stop: () => rmSync(folder, { recursive: true }) })
  const file = join(folder, 'count')
  return {
    command: ['valgrind', '--quiet', '--tool=callgrind', `--dump-before=${marker}`, `--callgrind-out-file=${file}`],
    countAt: mark => Number(/^(?:summary|totals): (\d+)/m.exec(readFileSync(`${file}.${mark}`, 'utf8'))[1])
  }
}

/** Gives `during(work)`, which counts the instructions between two calls of `mark`. */
function counting (countAt, mark) {
  let marks = 0
  return async work => {
    await mark()
    await work()
    await mark()
    return countAt(marks += 2)
  }
}

/**
 * Counting starts with the first `during`, since Node's start and warm-up would take minutes under it.
 * On one thread, the compiler and the collector do the same work in every run.
 */
export async function countedWorker (scope, name) {
  const { command, countAt } = counter(scope, 'uv_os_getppid')
  const node = [process.execPath, '--single-threaded', '--random-seed=1']
  const call = await scope.worker(name, { command: [...command, '--instr-atstart=no', ...node], timeoutMs: 900_000 })
  const during = counting(countAt, () => call('mark'))
  return {
    call,
    async during (work) {
      await promisify(execFile)('callgrind_control', ['--instr=on', await call('pid')])
      return during(work)
    }
  }
}

export async function countedRedis (scope) {
  const { command: [program, ...options], countAt } = counter(scope, 'echoCommand')
  const port = await freePort()
  const child = spawn(program, [...options, REDIS_SERVER, '--bind', HOST, '--port', port, '--save', '', '--hz', '1'], { stdio: 'ignore' })
  const exit = once(child, 'exit')
  const url = `redis://${HOST}:${port}`
  const client = new Redis(url, { retryStrategy: () => 200, maxRetriesPerRequest: 300 }).on('error', () => {})
  scope.own({
    stop () {
      client.disconnect()
      return child.kill('SIGKILL') && exit
    }
  })
  await client.ping()
  return { url, during: counting(countAt, () => client.echo('')) }
}
