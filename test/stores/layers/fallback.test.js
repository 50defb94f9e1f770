import tap from 'tap'
import { createRule } from '#lib/algorithms/rule.js'
import { slidingLog } from '#lib/algorithms/sliding-log.js'
import { tokenBucket } from '#lib/algorithms/token-bucket.js'
import { Monitor } from '#lib/limiter/monitor.js'
import { StoreReport } from '#lib/limiter/store-report.js'
import { Debt } from '#lib/stores/layers/debt.js'
import { Fallback } from '#lib/stores/layers/fallback.js'
import { Outages, WHOLE } from '#lib/stores/layers/outages.js'
import { NotSentError } from '#lib/stores/store-errors.js'
import { decisionOf } from '#lib/stores/decision.js'
import { fakeTime } from '../../helpers/fake-time.js'
import { claimFor, fits, stubStore, WINDOW_MS } from './stub.js'

const claim = claimFor('a')

const amountOf = ({ amount, charges }) => amount ?? charges.reduce((sum, [, amount]) => sum + amount, 0)

function setUp (t, share = 1, options = {}) {
  const [time, store, outages] = [fakeTime(t), stubStore(), new Outages(250)]
  const fallback = new Fallback(store, { outages, listener: { failed () {} }, timeoutMs: 250, share, ...options })
  return {
    time,
    fallback,
    calls: store.calls,
    goDown () { outages.begin(WHOLE, new Error('down')) },
    comeBack () {
      outages.end(WHOLE)
      return time.settle()
    },
    async hear (used) {
      const asked = fallback.acquire([claim])
      store.calls.pop().resolve([fits(claim, used)])
      return (await asked)[0]
    },
    async failing (change, error) {
      const asked = fallback.adjust(claim, change)
      store.calls.pop().reject(error)
      await asked
    },
    sent: () => store.calls.map(({ details: [{ key }, change] }) => `${change.type} ${key} ${amountOf(change)}`)
  }
}

tap.test('it admits its share of what was left, and owes the sum', async t => {
  const { fallback, goDown, comeBack, hear, sent } = setUp(t, 1 / 3)
  await hear(90)
  goDown()
  t.same(Array.from({ length: 5 }, () => fallback.acquire([claim])[0].status), ['fits', 'fits', 'fits', 'fits', 'refused'])
  await comeBack()
  t.same(sent(), ['backdate a 4'])
})

tap.test('an answer that comes after that of a later call does not undo its charge', async t => {
  const { fallback, calls, goDown, hear } = setUp(t)
  const refunded = fallback.adjust(claim, { type: 'refund', amount: 1 })
  await hear(100)
  calls.pop().resolve(fits(claim, 99))
  await refunded
  goDown()
  t.equal(fallback.acquire([claim])[0].status, 'refused')
})

tap.test('it books no turn ahead, which the store would book again', async t => {
  const { fallback, goDown } = setUp(t)
  const rule = createRule(tokenBucket, { max: 1, refill: 10, timeWindow: 400 })
  const place = { ...claim.place, mayWait: true, waited: true, leadMs: 250 }
  const waiter = { ...claim, policy: { ...claim.policy, algorithm: tokenBucket }, rule, place }
  goDown()
  t.same([1, 2].map(() => fallback.acquire([waiter])[0].status), ['fits', 'waits'])
})

tap.test('what time has given back is not owed', async t => {
  const { time, fallback, goDown, comeBack, sent } = setUp(t)
  goDown()
  for (const key of ['a', 'b']) fallback.acquire([claimFor(key, 50)])
  await time.advance(WINDOW_MS)
  fallback.acquire([claimFor('b', 2)])
  await comeBack()
  t.same(sent(), ['backdate b 2'])
})

tap.test('a refund of its own charge comes off the debt', async t => {
  const { fallback, goDown, comeBack, sent } = setUp(t)
  goDown()
  const [receipt] = fallback.acquire([claimFor('a', 10)])
  fallback.adjust(claim, { type: 'refund', amount: 4, receipt })
  await comeBack()
  t.same(sent(), ['backdate a 6'])
})

tap.test('an answer under way needs no room for a charge that was refunded', async t => {
  const { fallback, calls, goDown } = setUp(t)
  const asked = fallback.acquire([claim])
  goDown()
  const [receipt] = fallback.acquire([claim])
  fallback.adjust(claim, { type: 'refund', amount: 1, receipt })
  calls.pop().resolve([fits(claim, 100)])
  t.match(await asked, [{ status: 'fits', source: 'store', used: 100 }])
})

tap.test('a refund that the store may have made does not come off the debt too', async t => {
  const { fallback, calls, goDown, comeBack, sent } = setUp(t)
  const refunded = fallback.adjust(claim, { type: 'refund', amount: 4 })
  goDown()
  fallback.acquire([claimFor('a', 10)])
  calls.pop().reject(new Error('no answer'))
  await t.rejects(refunded, /no answer/)
  await comeBack()
  t.same(sent(), ['backdate a 10'])
})

tap.test("a log's charge that was heard of late does not stand in for a newer one", async t => {
  const { time, fallback, calls, goDown } = setUp(t)
  const logged = { ...claim, policy: { ...claim.policy, algorithm: slidingLog }, rule: createRule(slidingLog, { max: 2, timeWindow: 1000 }) }
  for (const [afterMs, used] of [[0, 1], [500, 2], [450, 2]]) {
    await time.advance(afterMs)
    const asked = fallback.acquire([logged])
    calls.pop().resolve([decisionOf(logged, 'fits', Date.now(), 2 - used, used, 0, 1000)])
    await asked
  }
  goDown()
  await time.advance(100)
  t.has(fallback.acquire([logged])[0], { status: 'refused', waitMs: 450 })
})

tap.test("debts are paid in steps, but a key's own goes ahead of a call on it", async t => {
  const { time, fallback, calls, goDown, comeBack, sent } = setUp(t)
  goDown()
  for (let key = 0; key < 150; key++) fallback.acquire([claimFor(`${key}`)])
  await comeBack()
  await time.advance(1000)
  t.equal(calls.length, 64)
  for (const { resolve } of calls.splice(0)) resolve(fits(claim))
  await time.settle()
  t.equal(calls.splice(0).length, 64)
  fallback.acquire([claimFor('149')])
  t.equal(calls.pop().method, 'acquire')
  t.same(sent(), ['backdate 149 1'])
})

tap.test('the largest debts are paid first', async t => {
  const { fallback, goDown, comeBack, sent } = setUp(t)
  goDown()
  for (const [key, cost] of [['light', 1], ['exhausted', 100], ['half', 50]]) fallback.acquire([claimFor(key, cost)])
  await comeBack()
  t.same(sent(), ['backdate exhausted 100', 'backdate half 50', 'backdate light 1'])
})

tap.test('in doubt a charge is sent again, and a refund is not', async t => {
  const { time, calls, hear, failing, sent } = setUp(t)
  const receipt = await hear(50)
  await failing({ type: 'refund', amount: 3, receipt }, new Error('no answer'))
  await failing({ type: 'charge', amount: 7 }, new Error('no answer'))
  await time.advance(250)
  t.same(sent(), ['backdate a 7'])
  calls.pop().reject(new Error('no answer'))
  await time.advance(250)
  t.same(sent(), ['backdate a 7'])
})

tap.test('a refund that never left is sent later', async t => {
  const { time, hear, failing, sent } = setUp(t)
  await failing({ type: 'refund', amount: 3, receipt: await hear(50) }, new NotSentError('down'))
  await time.advance(250)
  t.same(sent(), ['refund a 3'])
})

tap.test('an answer that knows nothing of a debt does not shrink it', async t => {
  const { time, fallback, calls, failing, sent } = setUp(t)
  fallback.acquire([claim])
  await failing({ type: 'charge', amount: 80 }, new Error('no answer'))
  calls.pop().resolve([fits(claim, 1)])
  await time.advance(250)
  t.same(sent(), ['backdate a 80'])
})

tap.test("a key's owed refunds are bounded, and keep their sum", async t => {
  const debt = new Debt(claim)
  for (let at = 1; at <= 100; at++) debt.addRefund(1, at)
  const amounts = debt.takeRefunds().map(amountOf)
  t.same([amounts.length, amounts.reduce((sum, amount) => sum + amount)], [16, 100])
})

tap.test('when it is full it limits new keys, keeps the heaviest debts, and says so once', async t => {
  const lines = []
  const monitor = new Monitor({ warn: (_details, message) => lines.push(message), error () {} })
  const listener = new StoreReport(monitor, () => {})
  const { fallback, goDown, comeBack, sent } = setUp(t, 1, { maxKeys: 50, listener })
  goDown()
  listener.down(new Error('down'), WHOLE)
  fallback.acquire([claimFor('exhausted', 100)])
  for (let key = 0; key < 200; key++) fallback.acquire([claimFor(`light${key}`, 2)])
  const statuses = Array.from({ length: 400 }, (_, index) => fallback.acquire([claimFor(`new${index % 2}`)])[0].status)
  t.equal(statuses.filter(status => status === 'fits').length, 200)
  await comeBack()
  t.same(sent().filter(line => !line.includes('light')), ['backdate exhausted 100', 'backdate new0 100', 'backdate new1 100'])
  t.same([sent().length, monitor.statsOf('api').evictedKeys], [50, 203 - 50])
  t.match(lines.join('\n'), /^[^\n]*the fallback is full[^\n]*$/)
})
