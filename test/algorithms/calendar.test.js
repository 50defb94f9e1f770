import { createLimiter } from 'fastify-limiter'
import tap from 'tap'
import { onEveryStore } from '../helpers/stores.js'
import { brief, limiterFor, playTimeline } from '../helpers/timeline.js'

const MINUTE = 60_000

// Far ahead, so that Redis keeps the keys. Each row: what is special, period, zone, its first instant, the next one's.
const PERIODS = [
  ['a plain day', 'day', 'UTC', '2080-05-05T00:00Z', '2080-05-06T00:00Z'],
  ['a day of 23 hours', 'day', 'America/New_York', '2080-03-10T00:00-05:00', '2080-03-11T00:00-04:00'],
  ['a day of 25 hours', 'day', 'Europe/Paris', '2080-10-27T00:00+02:00', '2080-10-28T00:00+01:00'],
  ['a day without a midnight', 'day', 'America/Havana', '2080-03-10T01:00-04:00', '2080-03-11T00:00-04:00'],
  ['a day with two midnights', 'day', 'America/Havana', '2080-11-03T00:00-04:00', '2080-11-04T00:00-05:00'],
  ['a day 14 hours ahead', 'day', 'Pacific/Kiritimati', '2080-06-01T00:00+14:00', '2080-06-02T00:00+14:00'],
  ['an hour that starts at a quarter past in UTC', 'hour', 'Asia/Kathmandu', '2080-06-01T09:00+05:45', '2080-06-01T10:00+05:45'],
  ['an hour that will be repeated', 'hour', 'America/New_York', '2080-11-03T01:00-04:00', '2080-11-03T01:00-05:00'],
  ['the repeated hour', 'hour', 'America/New_York', '2080-11-03T01:00-05:00', '2080-11-03T02:00-05:00'],
  ['an hour of 30 minutes', 'hour', 'Australia/Lord_Howe', '2080-10-06T02:30+11:00', '2080-10-06T03:00+11:00'],
  ['a week from Monday, over the new year', 'week', 'Asia/Tokyo', '2080-12-30T00:00+09:00', '2081-01-06T00:00+09:00'],
  ['a week with a clock change', 'week', 'Europe/Paris', '2080-03-25T00:00+01:00', '2080-04-01T00:00+02:00'],
  ['February of a leap year', 'month', 'UTC', '2080-02-01T00:00Z', '2080-03-01T00:00Z'],
  ['February of a century', 'month', 'UTC', '2100-02-01T00:00Z', '2100-03-01T00:00Z'],
  ['a month of 31 days and an hour', 'month', 'Europe/Paris', '2080-10-01T00:00+02:00', '2080-11-01T00:00+01:00'],
  ['December', 'month', 'America/Los_Angeles', '2080-12-01T00:00-08:00', '2081-01-01T00:00-08:00']
]

const test = await onEveryStore(tap)

for (const [name, period, timeZone, first, next] of PERIODS) {
  test(name, (t, context) => {
    const length = Date.parse(next) - Date.parse(first)
    context.time.set(Date.parse(first) - 1)
    return playTimeline(t, context, { algorithm: 'calendar-window', max: 1, period, timeZone }, [
      [0, 'ok 0'], [0, 'limit 1'], [1, 'ok 0'], [1, `limit ${length}`], [length, 'limit 1'], [length + 1, 'ok 0']
    ])
  })
}

test('a lockout that outlasts the period does not carry its count along', (t, context) => playTimeline(t, context, {
  algorithm: 'calendar-window', max: 2, period: 'hour', block: { duration: '30 minutes', factor: 2 }
}, [
  [50 * MINUTE, 'ok 0', 2], [50 * MINUTE, `limit ${30 * MINUTE}`], [80 * MINUTE, 'ok 1']
]))

test('after the clock steps back, the count stays and the period ends with the wall clock', async (t, { time, store }) => {
  const limiter = limiterFor(t, store, { hourly: { algorithm: 'calendar-window', max: 1, period: 'hour' } })
  const start = Date.now()
  const answers = []
  for (const minute of [1, 20, 10, 59, 60]) {
    time.set(start + minute * MINUTE)
    answers.push(brief(await limiter.tryAcquire('hourly', 'key')))
  }
  t.strictSame(answers, ['ok 0', `limit ${40 * MINUTE}`, `limit ${50 * MINUTE}`, `limit ${MINUTE}`, 'ok 0'])
})

test('so it does for a key that is not asked for until the time that the clock has lost', async (t, { time, store }) => {
  const limiter = limiterFor(t, store, { hourly: { algorithm: 'calendar-window', max: 1, period: 'hour' } })
  const start = Date.now()
  const answers = []
  for (const [minute, key] of [[20, 'idle'], [10, 'other'], [55, 'newcomer'], [56, 'idle'], [60, 'idle']]) {
    time.set(start + minute * MINUTE)
    answers.push(brief(await limiter.tryAcquire('hourly', key)))
  }
  t.strictSame(answers.slice(3), [`limit ${4 * MINUTE}`, 'ok 0'])
})

test("a function gives each customer's own day, and UTC's where it gives nothing", async (t, { time, store }) => {
  const timeZone = async ({ zone }) => zone
  const limiter = limiterFor(t, store, { daily: { algorithm: 'calendar-window', max: 1, period: 'day', timeZone } })
  const zones = { ann: 'Asia/Tokyo', bob: 'america/new_york', cy: null }
  async function answersAt (instant) {
    time.set(Date.parse(instant))
    const answers = []
    for (const [key, zone] of Object.entries(zones)) answers.push(brief(await limiter.tryAcquire('daily', key, { request: { zone } })))
    return answers
  }
  const limit = hours => `limit ${hours * 60 * MINUTE}`
  t.strictSame(await answersAt('2080-05-05T12:00Z'), ['ok 0', 'ok 0', 'ok 0'])
  t.strictSame(await answersAt('2080-05-05T14:00Z'), [limit(1), limit(14), limit(10)])
  t.strictSame(await answersAt('2080-05-05T15:00Z'), ['ok 0', limit(13), limit(9)])
  t.strictSame(await answersAt('2080-05-06T01:00Z'), [limit(14), limit(3), 'ok 0'])

  await limiter.block('daily', 'bob', 1)
  t.strictSame(await answersAt('2080-05-06T02:00Z'), [limit(13), limit(2), limit(22)], 'a call without a request keeps the day')
})

tap.test('a zone is named by its city, since an abbreviation can mean several', async t => {
  const daily = timeZone => createLimiter({ policies: { daily: { algorithm: 'calendar-window', max: 1, period: 'day', timeZone } } })
  for (const zone of ['BST', 'CST', 'IST', 'est', 'PST', 'PDT']) {
    t.throws(() => daily(zone), /Europe.Paris.*no abbreviation, which can mean several zones/, zone)
    await t.rejects(daily(() => zone).tryAcquire('daily', 'key'), { code: 'FST_LIMITER_INVALID_RESULT' }, zone)
  }
  for (const zone of ['', '+01:00', 'Paris']) t.throws(() => daily(zone), /IANA/, zone)
  for (const zone of ['UTC', 'gmt', 'CET', 'Etc/GMT+12', 'Singapore']) t.doesNotThrow(() => daily(zone), zone)
})

tap.test('a zone takes one formatter, however clients spell it', async t => {
  const limiter = createLimiter({ policies: { daily: { algorithm: 'calendar-window', max: 9, period: 'day', timeZone: zone => zone } } })
  const { DateTimeFormat } = Intl
  let made = 0
  t.teardown(() => { Intl.DateTimeFormat = DateTimeFormat })
  Intl.DateTimeFormat = function (...args) {
    made++
    return new DateTimeFormat(...args)
  }
  for (const request of ['Africa/Lagos', 'africa/lagos', 'AFRICA/lagos']) await limiter.tryAcquire('daily', 'key', { request })
  t.equal(made, 1)
})
