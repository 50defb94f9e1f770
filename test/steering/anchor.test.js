import Fastify from 'fastify'
import plugin, { createLimiter } from 'fastify-limiter'
import tap from 'tap'
import { onEveryStore } from '../helpers/stores.js'
import { brief, limiterFor } from '../helpers/timeline.js'

const test = await onEveryStore(tap)

const calendar = fields => ({ algorithm: 'calendar-window', max: 1, period: 'month', ...fields })

/** Each case is a policy's fields, a time to start at, and the renewals that follow it. 2080 and 2084 are leap years. */
const CASES = {
  'the 31st': [{ anchor: '2079-10-31T09:30:00Z' }, '2081-01-01', '2081-01-31T09:30Z', '2081-02-28T09:30Z', '2081-03-31T09:30Z', '2081-04-30T09:30Z'],
  'the 31st in a leap year': [{ anchor: new Date('2079-10-31T00:00Z') }, '2080-02-01', '2080-02-29', '2080-03-31'],
  'an anchor that is yet to come': [{ anchor: Date.UTC(2090, 0, 30) }, '2080-02-01', '2080-02-29', '2080-03-30'],
  'a year from 29 February': [{ period: 'year', anchor: '2080-02-29' }, '2082-01-01', '2082-02-28', '2083-02-28', '2084-02-29'],
  'a plain year': [{ period: 'year', timeZone: 'Asia/Tokyo' }, '2080-06-01', '2080-12-31T15:00Z', '2081-12-31T15:00Z'],
  'text without an offset': [{ anchor: '2080-01-15 09:00', timeZone: 'Europe/Paris' }, '2080-03-01', '2080-03-15T08:00Z', '2080-04-15T07:00Z'],
  "the zone's day": [{ anchor: '2080-01-31T23:30:00-05:00', timeZone: 'Asia/Tokyo' }, '2080-02-10', '2080-03-01T04:30Z', '2080-04-01T04:30Z'],
  'a time that is skipped': [
    { period: 'day', anchor: '2080-01-01T02:30', timeZone: 'Europe/Paris' }, '2080-03-30', '2080-03-30T01:30Z', '2080-03-31T01:30Z', '2080-04-01T00:30Z'
  ],
  'a time that comes twice': [
    { period: 'day', anchor: '2080-01-01T02:30', timeZone: 'Europe/Paris' }, '2080-10-26', '2080-10-26T00:30Z', '2080-10-27T00:30Z', '2080-10-28T01:30Z'
  ],
  'a week': [{ period: 'week', anchor: async () => '2080-01-03T12:00Z' }, '2080-02-01', '2080-02-07T12:00Z', '2080-02-14T12:00Z'],
  'an hour': [{ period: 'hour', anchor: () => new Date('1969-07-20T20:17Z') }, '2080-02-01', '2080-02-01T00:17Z', '2080-02-01T01:17Z']
}

for (const [name, [fields, start, ...renewals]] of Object.entries(CASES)) {
  test(`the quota renews on time for ${name}`, async (t, { store, time }) => {
    const limiter = limiterFor(t, store, { plan: calendar(fields) })
    time.set(Date.parse(start))
    for (const renewal of renewals) {
      const { allowed, resetMs } = await limiter.tryAcquire('plan', 'key')
      t.strictSame([allowed, new Date(Date.now() + resetMs)], [true, new Date(renewal)])
      time.set(Date.parse(renewal) - 1)
      t.equal(brief(await limiter.tryAcquire('plan', 'key')), 'limit 1')
      time.set(Date.parse(renewal))
    }
  })
}

test('each customer has a billing day, and a true Retry-After', async (t, { store }) => {
  const subscribed = { a: new Date('2079-05-03'), b: '2079-11-20', c: Date.UTC(2079, 0, 31), none: null, spoilt: 'soon' }
  const app = Fastify()
  t.teardown(() => app.close())
  await app.register(plugin, { store, ...calendar({ anchor: (_request, key) => subscribed[key] }), keyGenerator: request => request.query.key })
  app.get('/', async () => 'ok')
  for (const [key, days] of Object.entries({ a: 2, b: 19, c: 30 })) {
    await app.inject(`/?key=${key}`)
    t.match(await app.inject(`/?key=${key}`), { statusCode: 429, headers: { 'retry-after': String(days * 86_400) } })
  }
  for (const key of ['unknown', 'none']) {
    await app.inject(`/?key=${key}`)
    t.equal((await app.inject(`/?key=${key}`)).headers['retry-after'], String(31 * 86_400), "without an anchor, the calendar's own month")
  }
  t.match((await app.inject('/?key=spoilt')).json(), { code: 'FST_LIMITER_INVALID_RESULT', message: /anchor/ })
})

tap.test('a wrong anchor stops start-up', async t => {
  for (const anchor of ['2081-02-29', '31/01/2080', '', 1_767_225_600, 1.5e12 + 0.5, NaN, new Date(NaN), null, {}]) {
    t.throws(() => createLimiter({ policies: { plan: calendar({ anchor }) } }), /plan.anchor is .*must be/, String(anchor))
  }
  t.throws(() => createLimiter({ policies: { plan: { max: 1, timeWindow: 1000, anchor: 0 } } }), /takes no anchor/)
})
