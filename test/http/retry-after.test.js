import { setTimeout as sleep } from 'node:timers/promises'
import tap from 'tap'
import { Client, interceptors } from 'undici'
import { asUser, byUser, limit, limitedApp, ok, perMinute, responses, statuses, times } from '../helpers/http-app.js'
import { HOST } from '../helpers/redis-server.js'
import { onEveryStore } from '../helpers/stores.js'

const test = await onEveryStore(tap, ['memory', 'redis'])

const POLICIES = [
  perMinute(3, { algorithm: 'fixed-window' }),
  perMinute(3, { algorithm: 'sliding-window', segments: 7 }),
  perMinute(3, { algorithm: 'sliding-log' }),
  perMinute(3, { algorithm: 'sliding-counter' }),
  perMinute(3, { algorithm: 'token-bucket', refill: 2 }),
  perMinute(3, { algorithm: 'token-bucket', refill: 1, refillMode: 'step' }),
  perMinute(3, { algorithm: 'leaky-bucket', capacity: 0 }),
  { algorithm: 'calendar-window', max: 3, period: 'day', timeZone: 'Asia/Kolkata' },
  [perMinute(3), { algorithm: 'sliding-log', max: 3, timeWindow: '5 minutes' }],
  perMinute(3, { block: { duration: '10 seconds' } }),
  perMinute(3, { block: { duration: '10 minutes' } })
]

test('waiting for Retry-After succeeds, and a second less does not', async (t, { newStore, time }) => {
  for (const policy of POLICIES) {
    for (const cost of [1, 2]) {
      const app = await limitedApp(t, { store: newStore(), keyGenerator: byUser })
      app.get('/', limit([policy].flat().map(fields => ({ ...fields, cost }))), ok)
      // Two users with one history, so that the early try cannot change what the punctual one finds.
      let refused
      do {
        await time.advance(1357)
        ;[refused] = await responses(app, [asUser('early'), asUser('punctual')])
      } while (refused.statusCode === 200)

      const seconds = Number(refused.headers['retry-after'])
      await time.advance((seconds - 1) * 1000)
      const early = await statuses(app, [asUser('early')])
      await time.advance(1000)
      const punctual = await statuses(app, [asUser('punctual')])
      t.same([early, punctual, Number(refused.headers['x-ratelimit-reset'])], [[429], [200], seconds], `${JSON.stringify(policy)} at cost ${cost}`)
    }
  }
})

test('a sliding log waits for its oldest entry', async (t, { store, time }) => {
  const app = await limitedApp(t, { store, algorithm: 'sliding-log', max: 2, timeWindow: '30s' })
  await app.inject('/')
  await time.advance(10_000)
  await app.inject('/')
  await time.advance(12_000)
  t.equal((await app.inject('/')).headers['retry-after'], '8')
})

test('there is no Retry-After where no wait is known to help', async (t, { newStore }) => {
  for (const choice of [{ max: 0 }, { max: 2, cost: 3 }, { max: 2, cost: 3, queue: { max: 9 } }, { algorithm: 'concurrency', max: 0 }]) {
    const app = await limitedApp(t, { store: newStore() })
    app.get('/', limit(choice), ok)
    const refused = await app.inject('/')
    const message = `Rate limit exceeded${choice.max === 0 ? '' : ', the cost of 3 is above the limit of 2'}`
    t.same([refused.statusCode, refused.headers['retry-after'], refused.json().message], [429, undefined, message], JSON.stringify(choice))
  }
})

test('a busy slot has no Retry-After', async (t, { store }) => {
  const app = await limitedApp(t, { store, algorithm: 'concurrency', max: 1 })
  app.get('/', async () => (await app.inject('/')).headers)
  const headers = (await app.inject('/')).json()
  t.same([headers['x-ratelimit-remaining'], headers['x-ratelimit-reset'], headers['retry-after']], ['0', undefined, undefined])
})

test('a leaky bucket starts requests evenly, and tells the overflow when there is room', async (t, { store, time }) => {
  const app = await limitedApp(t, { store, algorithm: 'leaky-bucket', max: 4, timeWindow: '1 second' })
  app.get('/', async () => time.elapsed())
  await app.ready()
  const answers = Promise.all(times(6, '/').map(url => app.inject(url)))
  await time.advance(1000)
  const outcomes = (await answers).map(({ body, headers }) => headers['retry-after'] ? `retry in ${headers['retry-after']}` : body)
  t.same(outcomes, ['0', '250', '500', '750', '1000', 'retry in 1'])
})

test('a waiter that outstays maxWait is told the rest of the wait', async (t, { store, time }) => {
  const app = await limitedApp(t, { store, max: 1, queue: { max: 1, maxWait: '10s' }, errorResponseBuilder: (request, { reason }) => reason })
  await app.inject('/')
  const waiting = responses(app, ['/'])
  await time.advance(10_000)
  t.match(await waiting, [{ statusCode: 429, body: 'queue-timeout', headers: { 'retry-after': '50' } }])
})

test('a bucket that is refilling does not expire, in real time', async (t, { store, time }) => {
  time.restore()
  const app = await limitedApp(t, { store, algorithm: 'token-bucket', max: 10, refill: 1, timeWindow: 200 })
  app.get('/', ok).get('/drain', limit({ policy: 'default', cost: 10 }), ok)
  const start = Date.now()
  await app.inject('/drain')
  await sleep(410)
  const passed = (await statuses(app, times(10, '/'))).filter(status => status === 200).length
  t.ok(passed >= 2 && passed <= (Date.now() - start) / 200, `${passed} passed`)
})

test('a window too long for a timer works in real time, without a warning', async (t, { store, time }) => {
  time.restore()
  const warnings = []
  const note = warning => warnings.push(warning.name)
  process.on('warning', note)
  t.teardown(() => process.off('warning', note))
  const app = await limitedApp(t, { store, max: 1, timeWindow: '40 days' })
  app.get('/', ok).get('/queued', limit({ queue: { max: 1 } }), ok)
  t.same(await statuses(app, ['/', '/queued']), [200, 200])
  const waiting = statuses(app, ['/queued'])
  await sleep(20)
  t.same(await statuses(app, ['/']), [429])
  await app.close()
  t.same([await waiting, warnings], [[503], []])
})

test("undici's retry handler gets through on its first retry", async (t, { store, time }) => {
  time.restore()
  const app = await limitedApp(t, { store, global: false })
  const algorithms = ['fixed-window', 'sliding-window', 'sliding-log', 'sliding-counter', 'token-bucket']
  // Well short of a whole second, since a timer may fire a millisecond early.
  for (const algorithm of algorithms) app.get(`/${algorithm}`, limit({ algorithm, max: 1, timeWindow: 450 }), ok)
  const origin = await app.listen({ host: HOST, port: 0 })

  await Promise.all(algorithms.map(async algorithm => {
    // Its own back-off is too short to help, so only the header can.
    const client = new Client(origin).compose(interceptors.retry({ maxRetries: 1, minTimeout: 1 }))
    const rejected = () => app.limiter.stats()[`GET /${algorithm}`].rejected
    while (rejected() === 0) await (await client.request({ method: 'GET', path: `/${algorithm}` })).body.dump()
    t.equal(rejected(), 1, algorithm)
    await client.close()
  }))
})
