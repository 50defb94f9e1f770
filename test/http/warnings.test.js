// Set-ups that start, but would not do what their author meant.
import { setImmediate as nextTurn } from 'node:timers/promises'
import cors from '@fastify/cors'
import limiter from 'fastify-limiter'
import tap from 'tap'
import { bareApp, capturedLog, limit, ok, perMinute } from '../helpers/http-app.js'

async function warningsOf (t, declare) {
  const { lines, logger } = capturedLog()
  const app = bareApp(t, { logger })
  await declare(app)
  app.get('/', ok)
  await app.ready()
  return { app, warnings: lines.map(({ msg }) => msg) }
}

tap.test("'1M' is a minute, with a warning that points to the calendar window", async t => {
  const { app, warnings } = await warningsOf(t, app => app.register(limiter, { max: 1, timeWindow: '1M' }))
  t.equal(warnings.length, 1)
  t.match(warnings[0], /timeWindow is '1M'.*minutes.*calendar-window/)
  t.has(await app.limiter.tryAcquire('default', 'key'), { resetMs: 60_000 })
})

tap.test("so it is on a route, but '1m' gets no warning", async t => {
  const { warnings } = await warningsOf(t, async app => {
    await app.register(limiter, { max: 1, timeWindow: '1m' })
    app.get('/monthly', limit({ max: 1, timeWindow: '1M' }), ok)
  })
  t.equal(warnings.length, 1)
  t.match(warnings[0], /'1M'.*calendar-window/)
})

tap.test('a dozen sibling scopes that each register the plugin leak no listeners', async t => {
  const warnings = []
  const onWarning = ({ message }) => warnings.push(message)
  process.on('warning', onWarning)
  t.teardown(() => process.off('warning', onWarning))
  const { app } = await warningsOf(t, app => {
    for (let index = 0; index < 12; index++) {
      app.register(async scope => {
        await scope.register(limiter, { algorithm: 'concurrency', max: 1 })
        scope.get(`/${index}`, ok)
      })
    }
  })
  await app.listen({ host: '127.0.0.1', port: 0 })
  await nextTurn()
  t.strictSame(warnings, [])
})

tap.test('@fastify/cors after the plugin gets one warning with the fix, and before it none', async t => {
  const late = await warningsOf(t, app => app.register(limiter, perMinute(1)).register(cors))
  t.equal(late.warnings.length, 1)
  t.match(late.warnings[0], 'Register @fastify/cors first')
  const early = await warningsOf(t, app => app.register(cors).register(limiter, perMinute(1)))
  t.strictSame(early.warnings, [])
})
