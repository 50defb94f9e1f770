// Which requests count, under which key, and what the client is told of it.
import tap from 'tap'
import { limit, limitedApp, limitHeaders, ok, perMinute, statuses, times } from '../helpers/http-app.js'
import { deferred } from '../helpers/http-sockets.js'
import { onEveryStore } from '../helpers/stores.js'

const test = await onEveryStore(tap)

/** The login recipe. `checked` holds up the check of each password. */
async function loginApp (t, { store, time }, checked) {
  const block = { duration: '15 minutes', factor: 2, maxDuration: '1 day' }
  const countWhen = (request, reply) => reply.statusCode === 401
  const login = { algorithm: 'sliding-log', max: 5, timeWindow: '15 minutes', hook: 'preHandler', keyGenerator: () => 'ada', countWhen, block }
  time.restore()
  const app = await limitedApp(t, { store, policies: { login } })
  app.post('/:password', limit('login'), async (request, reply) => {
    await checked.promise
    return reply.code(request.params.password === 'right' ? 200 : 401).send()
  })
  app.limiter.on('rejected', checked.resolve)
  return {
    app,
    async logIn (...passwords) {
      const replies = await Promise.all(passwords.map(password => app.inject({ method: 'POST', url: `/${password}` })))
      await time.settle()
      return replies.map(({ statusCode }) => statusCode).sort()
    }
  }
}

test('six right passwords at once lock nobody out', async (t, context) => {
  const { logIn } = await loginApp(t, context, deferred())
  t.strictSame(await logIn(...times(6, 'right')), [...times(5, 200), 429])
  t.strictSame(await logIn('right'), [200])
})

test('six wrong passwords at once do', async (t, context) => {
  const { app, logIn } = await loginApp(t, context, deferred())
  t.strictSame(await logIn(...times(6, 'wrong')), [...times(5, 401), 429])
  await app.limiter.refund('login', 'ada', 5)
  t.strictSame(await logIn('right'), [429])
})

test('a right password does not end a lockout that block() began', async (t, context) => {
  const checked = deferred()
  const { app, logIn } = await loginApp(t, context, checked)
  const admitted = new Promise(resolve => app.limiter.on('allowed', resolve))
  const first = logIn('right')
  await admitted
  await app.limiter.block('login', 'ada', '1 hour')
  checked.resolve()
  t.strictSame([await first, await logIn('right')], [[200], [429]])
})

test('the headers and request.rateLimit follow a settle that is awaited', async (t, { store, time }) => {
  time.restore()
  const app = await limitedApp(t, { store, policies: { tokens: perMinute(1000) } })
  app.get('/', limit('tokens'), async request => {
    await request.rateLimit.settle('tokens', 1700)
    return { remaining: request.rateLimit.tokens.remaining }
  })
  const response = await app.inject('/')
  t.strictSame(response.json(), { remaining: 0 })
  t.match(limitHeaders(response), { 'x-ratelimit-remaining': /^0$/ })
})

test('settle takes float noise for the whole number, and still throws for a half', async (t, { store, time }) => {
  time.restore()
  const app = await limitedApp(t, { store, policies: { usd: perMinute(100) } })
  app.get('/', limit('usd'), async request => {
    t.throws(() => request.rateLimit.settle('usd', 0.5), /whole number/)
    await request.rateLimit.settle('usd', 0.07 * 100)
    return 'ok'
  })
  t.strictSame(await statuses(app, ['/']), [200])
  t.has(await app.limiter.peek('usd', '127.0.0.1'), { used: 7 })
})

test('clients behind NAT64 count as their IPv4 addresses', async (t, { store, time }) => {
  time.restore()
  const app = await limitedApp(t, { store, ...perMinute(1) })
  app.get('/', ok)
  const addresses = ['64:ff9b::192.0.2.1', '64:ff9b::192.0.2.2', '192.0.2.1', '64:ff9b::c000:202']
  t.strictSame(await statuses(app, addresses.map(remoteAddress => ({ url: '/', remoteAddress }))), [200, 200, 429, 429])
})
