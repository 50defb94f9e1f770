// Prints what a limiter warns of in a worker of node:cluster. The argument is 'memory' or 'shared'.
import cluster from 'node:cluster'
import { createLimiter, createStore } from 'fastify-limiter'

if (cluster.isPrimary) {
  cluster.fork()
} else {
  const store = process.argv[2] === 'shared' ? createStore({ update: (keys, change) => { change(keys.map(() => null)) } }) : undefined
  const logger = { info () {}, error () {}, warn: (...line) => console.log(line.at(-1)) }
  const limiter = createLimiter({ store, logger, policies: { api: { max: 1, timeWindow: 1000 }, login: { max: 1, timeWindow: 1000 } } })
  await limiter.tryAcquire(['api', 'login'], 'key')
  await limiter.close()
  cluster.worker.disconnect()
}
