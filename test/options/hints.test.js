import { execFile } from 'node:child_process'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import { createLimiter } from 'fastify-limiter'
import tap from 'tap'

const withWindow = timeWindow => () => createLimiter({ policies: { api: { max: 1, timeWindow } } })

tap.test('a duration of digits alone is offered both readings, milliseconds first', async t => {
  t.throws(withWindow('60000'), /'60000 ms'.*'60000 seconds'/)
})

tap.test('a duration of several units is shown in one', async t => {
  t.throws(withWindow('1h30m'), /'90m'/)
  t.throws(withWindow('1 minute 30 seconds'), /'90s'/)
})

tap.test('a cost that is too large is told the bound', async t => {
  await t.rejects(withWindow(1000)().tryAcquire('api', 'key', { cost: 2 ** 53 }), /9007199254740991/)
})

tap.test('a worker of node:cluster is warned once if it counts in its own memory', async t => {
  const worker = fileURLToPath(new URL('../helpers/cluster-worker.js', import.meta.url))
  const warningsOn = async store => (await promisify(execFile)(process.execPath, [worker, store])).stdout
  t.match(await warningsOn('memory'), /^.*node:cluster.*store: 'redis'.*\n$/)
  t.equal(await warningsOn('shared'), '')
})
