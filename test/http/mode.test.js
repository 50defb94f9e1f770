import limiter from 'fastify-limiter'
import compat from 'fastify-limiter/compat'
import tap from 'tap'
import { bareApp, capturedLog, limit, limitedApp, limitHeaders, ok, perMinute, responses, statuses, times } from '../helpers/http-app.js'

const broken = () => { throw new Error('broken') }

for (const [entry, plugin] of Object.entries({ main: limiter, compat })) {
  tap.test(`mode 'dry-run' counts every policy, and refuses nothing (${entry})`, async t => {
    const app = await bareApp(t).register(plugin, { mode: 'dry-run', max: 1, policies: { api: perMinute(1) } })
    app.get('/', ok).get('/named', limit('api'), ok).get('/inline', limit({ max: 1 }), ok)
    const answers = await responses(app, ['/', '/named', '/inline'].flatMap(url => [url, url]))
    t.strictSame(answers.map(answer => [answer.statusCode, limitHeaders(answer)]), times(6, [200, {}]))
    t.has(app.limiter.stats(), { default: { dryRunRejected: 1 }, api: { dryRunRejected: 1 }, 'GET /inline': { dryRunRejected: 1 } })
  })

  tap.test(`mode 'off' needs no store, and calls no function (${entry})`, async t => {
    const { lines, logger } = capturedLog()
    const policies = { tokens: perMinute(0, { store: 'redis', hook: 'preHandler' }) }
    const app = await bareApp(t, { logger }).register(plugin, { mode: 'off', store: 'redis', max: 0, keyGenerator: broken, policies })
    app.get('/', limit(['default', 'tokens']), async ({ rateLimit }) => {
      await Promise.all([rateLimit.settle('tokens', 5), rateLimit.reset('default')])
      t.throws(() => rateLimit.settle('token', 5), /Did you mean 'tokens'/)
      return Object.keys(rateLimit)
    })
    t.throws(() => app.get('/wrong', limit({ max: 'many' }), ok), /max is 'many'/)
    t.match(app.printRateLimits(), /default .* keyGenerator, off\n/)
    const answer = await app.inject('/')
    t.strictSame([answer.json(), limitHeaders(answer), lines], [[], {}, []])
  })

  tap.test(`an override's mode beats 'off' (${entry})`, async t => {
    const app = await bareApp(t).register(plugin, { mode: 'off', store: 'redis', overrides: true, max: 1 })
    t.same(await statuses(app.get('/', ok), times(2, '/')), [200, 200])
    await app.limiter.override('default', { mode: 'enforce' })
    t.same(await statuses(app, times(2, '/')), [200, 429])
  })
}

tap.test("a dry run's function that fails is logged, and the other policies still apply", async t => {
  for (const fields of [
    { keyGenerator: broken }, { keyGenerator: async () => broken() }, { keyGenerator: () => ({}) }, { max: broken }, { cost: broken }, { allowList: broken }
  ]) {
    const { lines, logger } = capturedLog()
    const policies = { trial: perMinute(1, { dryRun: true, ...fields }), real: perMinute(1) }
    const app = await limitedApp(t, { policies, always: ['trial', 'real'] }, { logger })
    t.same(await statuses(app.get('/', ok), times(2, '/')), [200, 429], String(Object.values(fields)))
    t.match(lines, [{ msg: "policy 'trial'" }])
  }
  const app = await limitedApp(t, { mode: 'dry-run', clientIp: broken })
  t.same(await statuses(app.get('/', ok), ['/']), [200])
})

tap.test("so it is with compat's callbacks and checks", async t => {
  const { lines, logger } = capturedLog()
  const app = await bareApp(t, { logger }).register(compat, { mode: 'dry-run', max: 1, ban: 0, onExceeding: broken })
  const [failing, spent] = [app.createRateLimit({ keyGenerator: broken }), app.createRateLimit({ max: 0 })]
  app.get('/', request => Promise.all([failing(request), spent(request), spent(request, { increment: false })]))
  t.match((await app.inject('/')).json(), [{ isAllowed: true }, ...times(2, { isExceeded: false, isBanned: false })])
  t.equal(lines.length, 2)
})
