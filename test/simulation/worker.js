// The thread in which scenarios run. Its globals are virtual, and it can be ended in the middle of a spinning loop.
import { play } from './world/play.js'
import { once } from 'node:events'
import { parentPort, workerData } from 'node:worker_threads'
import { Redis } from 'ioredis'
import { judge } from './checks/index.js'
import { scriptOf } from './script.js'

const redis = new Redis(workerData.redisUrl)
await once(redis, 'ready')

parentPort.on('message', async ({ scenario, off, withLog }) => {
  const script = scriptOf(scenario)
  const log = []
  const reached = new Set()
  const report = fault => parentPort.postMessage({ fault, reached, log: withLog ? log : undefined })
  const abort = (check, message) => {
    report({ check, message, endsThread: true })
    process.exit()
  }
  const crash = error => abort('crash', error.stack)
  process.removeAllListeners('uncaughtException').on('uncaughtException', crash)

  await play(script, {
    redis,
    log,
    reached: name => reached.add(name),
    onRunaway: () => abort('runaway', new Error('a loop spins while no time passes').stack)
  })
  report(judge(script, log, off, name => reached.add(name)))
})
parentPort.postMessage('ready')
