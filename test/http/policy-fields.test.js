import tap from 'tap'
import { capturedLog, limit, limitedApp, limitHeaders, ok, ONE_A_MINUTE, perMinute, responses, statuses, times } from '../helpers/http-app.js'
import { deferred } from '../helpers/http-sockets.js'
import { onEveryStore } from '../helpers/stores.js'

const test = await onEveryStore(tap, ['memory', 'redis'])
const failed = (request, reply) => reply.statusCode === 401
const login = async (request, reply) => reply.code('right' in request.query ? 200 : 401).send()
const remaining = async (app, policy = 'default') => (await app.limiter.peek(policy, '127.0.0.1')).remaining

test('countWhen gives back what does not count', async (t, { newStore, time }) => {
  for (const policy of ONE_A_MINUTE.filter(({ algorithm }) => algorithm !== 'leaky-bucket')) {
    const app = await limitedApp(t, { store: newStore(), ...policy, countWhen: async (...args) => failed(...args) })
    app.get('/', login)
    const seen = []
    for (const url of ['/?right', '/?right', '/', '/?right']) {
      seen.push(...await statuses(app, [url]))
      await time.settle()
    }
    t.same(seen, [200, 200, 401, 429], policy.algorithm)
  }
})

test('of fifty wrong passwords at once, five are tried', async (t, { store, time }) => {
  const app = await limitedApp(t, { store, max: 5, countWhen: failed })
  app.get('/', { preHandler: () => time.settle() }, login)
  const answers = await Promise.all(times(50, '/').map(url => app.inject(url)))
  t.same(answers.map(({ statusCode }) => statusCode).sort(), [...times(5, 401), ...times(45, 429)])
})

test('a refund never reaches a later window', async (t, { store, time }) => {
  const checked = deferred()
  const app = await limitedApp(t, { store, max: 2, countWhen: failed })
  app.get('/slow', () => checked.promise).get('/', login)
  await app.ready()
  const slow = statuses(app, ['/slow'])
  await time.advance(60_000)
  await app.inject('/')
  checked.resolve('welcome')
  await slow
  await time.settle()
  t.equal(await remaining(app), 1)
})

tap.test('a countWhen that fails is logged, and the request stays charged', async t => {
  for (const countWhen of [() => { throw new Error('broken') }, () => Promise.reject(new Error('broken')), () => {}]) {
    const { lines, logger } = capturedLog()
    const app = await limitedApp(t, { max: 1, countWhen }, { logger })
    app.get('/', ok)
    t.same(await statuses(app, ['/', '/']), [200, 429])
    t.match(lines, [{ msg: "countWhen in policy 'default' failed" }])
  }
})

/** The status and Retry-After of a call at each of the seconds. */
async function timeline (app, time, seconds) {
  const seen = []
  app.get('/', ok)
  for (const second of seconds) {
    await time.advance(second * 1000 - time.elapsed())
    const { statusCode, headers } = await app.inject('/')
    seen.push([statusCode, headers['retry-after'], headers['x-ratelimit-remaining'], headers['x-ratelimit-reset']].join())
  }
  return seen
}

test('a lockout outlasts the window', async (t, { store, time }) => {
  const app = await limitedApp(t, { store, max: 1, timeWindow: '5s', block: { duration: '20s' } })
  t.same(await timeline(app, time, [0, 1, 7, 22]), ['200,,0,5', '429,20,0,20', '429,14,0,14', '200,,0,5'])
})

test('a lockout starts after its strikes, and then has its own status', async (t, { store, time }) => {
  const bans = []
  const block = { duration: '20s', after: 2, statusCode: 403 }
  const app = await limitedApp(t, { store, max: 1, timeWindow: '5s', block, onRejected: (request, reply, { ban }) => bans.push(ban) })
  t.same(await timeline(app, time, [0, 1, 2, 3, 22]), ['200,,0,5', '429,4,0,4', '429,20,0,20', '403,19,0,19', '200,,0,5'])
  t.same(bans, [false, false, true])
})

test('extend restarts a lockout at each try', async (t, { store, time }) => {
  const app = await limitedApp(t, { store, max: 1, timeWindow: '5s', block: { duration: '20s', extend: true } })
  t.same(await timeline(app, time, [0, 1, 15, 30, 50]), ['200,,0,5', '429,20,0,20', '429,20,0,20', '429,20,0,20', '200,,0,5'])
})

test('factor lengthens repeated lockouts, up to maxDuration', async (t, { store, time }) => {
  const app = await limitedApp(t, { store, max: 1, timeWindow: '5s', block: { duration: '10s', factor: 2, maxDuration: '30s' } })
  t.same((await timeline(app, time, [0, 0, 10, 10, 30, 30])).filter(seen => seen.startsWith('429')), ['429,10,0,10', '429,20,0,20', '429,30,0,30'])
})

test('a dry run listed first does not hide a real policy', async (t, { store }) => {
  const app = await limitedApp(t, { store, policies: { trial: perMinute(1, { dryRun: true }), real: perMinute(3) } })
  app.get('/', limit(['trial', 'real']), ok)
  const answers = await responses(app, times(4, '/'))
  t.same(answers.map(({ statusCode, headers }) => `${statusCode} ${headers['x-ratelimit-remaining']}`), ['200 2', '200 1', '200 0', '429 0'])
  t.has(app.limiter.stats(), { trial: { allowed: 1, rejected: 0, dryRunRejected: 3 }, real: { allowed: 3, rejected: 1 } })
})

test('a dry run reports, but never refuses, delays or sets headers', async (t, { newStore }) => {
  const withOnePlace = [perMinute(1, { queue: { max: 1 } }), perMinute(1, { algorithm: 'leaky-bucket' })]
  for (const policy of [...ONE_A_MINUTE, perMinute(1, { block: { duration: '1h' } }), ...withOnePlace]) {
    const app = await limitedApp(t, { store: newStore(), ...policy, dryRun: true, onRejected: () => t.fail('onRejected ran') })
    app.get('/', async request => request.rateLimit.default.allowed)
    const answers = await responses(app, times(3, '/'))
    t.same(answers.map(answer => [answer.json(), limitHeaders(answer)]), [[true, {}], [withOnePlace.includes(policy), {}], [false, {}]], JSON.stringify(policy))
  }
})
