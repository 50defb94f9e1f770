// Set-ups that start, but would not do what their author meant.
import { setImmediate as nextTurn } from 'node:timers/promises'
import cors from '@fastify/cors'
import limiter from 'fastify-limiter'
import tap from 'tap'
import { asUser, bareApp, capturedLog, limitedApp, ok, perMinute, responses, times } from '../helpers/http-app.js'

async function warningsOf (t, declare) {
  const { lines, logger } = capturedLog()
  const app = bareApp(t, { logger })
  await declare(app)
  app.get('/', ok)
  await app.ready()
  return { app, warnings: lines.map(({ msg }) => msg) }
}

tap.test('a keyGenerator that runs ahead of the login gets one warning, which names hook', async t => {
  const keyGenerator = request => request.user
  const policies = { early: perMinute(1000, { keyGenerator }), late: perMinute(1000, { keyGenerator, hook: 'preHandler' }) }
  const { lines, logger } = capturedLog()
  const app = await limitedApp(t, { policies, always: ['early', 'late'] }, { logger })
  app.get('/', { preValidation: async request => { request.user = request.headers.user } }, ok)
  await responses(app, [asUser('ann'), ...times(298, '/')])
  t.strictSame(lines, [])
  await responses(app, times(5, '/'))
  t.match(lines, [{ msg: /keyGenerator in policy 'early' gave no key .* 'onRequest'.* set hook/ }])
  t.equal(lines.length, 1, 'none for the policy that has had a key')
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
