import { execFile } from 'node:child_process'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import Fastify from 'fastify'
import limiter, { createLimiter } from 'fastify-limiter'
import tap from 'tap'

const withWindow = timeWindow => () => createLimiter({ policies: { api: { max: 1, timeWindow } } })

tap.test('a duration of digits alone is offered both readings, milliseconds first', async t => {
  t.throws(withWindow('60000'), /'60000 ms'.*'60000 seconds'/)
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

tap.test('a number that looks like seconds gets one warning, however many routes inherit it', async t => {
  async function warningsFor (options) {
    const lines = []
    const app = Fastify({ logger: { level: 'warn', stream: { write: line => lines.push(JSON.parse(line).msg) } } })
    await app.register(limiter, options)
    for (const max of [1, 2]) app.get(`/${max}`, { config: { rateLimit: { max } } }, async () => 'ok')
    await app.ready()
    await app.close()
    return lines
  }
  for (const timeWindow of [10, 60, 900, 3600, 86_400]) {
    t.strictSame(await warningsFor({ timeWindow }), [
      `fastify-limiter: timeWindow is ${timeWindow}, which means milliseconds. Write '${timeWindow} seconds' or '${timeWindow} ms'.`
    ])
  }
  t.match(await warningsFor({ block: { duration: 900 } }), [/block.duration is 900/])
  for (const timeWindow of [100, 250, 1000, 1500, 60_000, '60 ms']) t.strictSame(await warningsFor({ timeWindow }), [], String(timeWindow))
})
