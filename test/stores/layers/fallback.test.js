import tap from 'tap'
import { Debts } from '#lib/stores/layers/debts.js'
import { Fallback } from '#lib/stores/layers/fallback.js'
import { LastHeard } from '#lib/stores/layers/last-heard.js'
import { NotSentError } from '#lib/stores/store-errors.js'
import { fakeTime } from '../../helpers/fake-time.js'
import { claimFor, fits, stubStore, WINDOW_MS } from './stub.js'

const claim = claimFor('a')

function setUp (t, share = 1) {
  const [time, store] = [fakeTime(t), stubStore()]
  const fallback = new Fallback(store, new LastHeard(share), () => {})
  return {
    time,
    fallback,
    calls: store.calls,
    goDown () { store.outage = new NotSentError('down') },
    comeBack () {
      store.outage = undefined
      fallback.payDebts()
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
    sent: () => store.calls.map(({ details: [{ key }, { type, amount }] }) => `${type} ${key} ${amount}`)
  }
}

tap.test('it admits its share of what was left, and owes the sum', async t => {
  const { fallback, goDown, comeBack, hear, sent } = setUp(t, 1 / 3)
  await hear(90)
  goDown()
  t.same(Array.from({ length: 5 }, () => fallback.acquire([claim])[0].status), ['fits', 'fits', 'fits', 'fits', 'refused'])
  comeBack()
  t.same(sent(), ['charge a 4'])
})

tap.test('what time has given back is not owed', async t => {
  const { time, fallback, goDown, comeBack, sent } = setUp(t)
  goDown()
  for (const key of ['a', 'b']) fallback.acquire([claimFor(key, 50)])
  await time.advance(WINDOW_MS)
  fallback.acquire([claimFor('b', 2)])
  comeBack()
  t.same(sent(), ['charge b 2'])
})

tap.test('a refund of its own charge comes off the debt', async t => {
  const { fallback, goDown, comeBack, sent } = setUp(t)
  goDown()
  const [receipt] = fallback.acquire([claimFor('a', 10)])
  fallback.adjust(claim, { type: 'refund', amount: 4, receipt })
  comeBack()
  t.same(sent(), ['charge a 6'])
})

tap.test("debts are paid in steps, but a key's own goes ahead of a call on it", async t => {
  const { time, fallback, calls, goDown, comeBack, sent } = setUp(t)
  goDown()
  for (let key = 0; key < 150; key++) fallback.acquire([claimFor(`${key}`)])
  comeBack()
  await time.advance(1000)
  t.equal(calls.length, 64)
  for (const { resolve } of calls.splice(0)) resolve()
  await time.settle()
  t.equal(calls.splice(0).length, 64)
  fallback.acquire([claimFor('149')])
  t.equal(calls.pop().method, 'acquire')
  t.same(sent(), ['charge 149 1'])
})

tap.test('in doubt a charge is sent again, and a refund is not', async t => {
  const { time, calls, hear, failing, sent } = setUp(t)
  const receipt = await hear(50)
  await failing({ type: 'refund', amount: 3, receipt }, new Error('no answer'))
  await failing({ type: 'charge', amount: 7 }, new Error('no answer'))
  await time.advance(250)
  t.same(sent(), ['charge a 7'])
  calls.pop().reject(new Error('no answer'))
  await time.advance(250)
  t.same(sent(), ['charge a 7'])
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
  t.same(sent(), ['charge a 80'])
})

tap.test('debts are bounded, and the oldest go', async t => {
  const tally = { unreturned: () => Infinity, ahead: new Set() }
  const debts = new Debts(tally)
  for (let key = 0; key < 100_010; key++) debts.charge(claimFor(`${key}`), 1)
  t.same([debts.size, tally.ahead.size, debts.takeOldest(1)[0][0].key], [100_000, 100_000, '10'])

  for (let at = 1; at <= 100; at++) debts.refund(claim, 1, at)
  const amounts = debts.take(claim).map(([, { amount }]) => amount)
  t.same([amounts.length, amounts.reduce((sum, amount) => sum + amount)], [16, 100])
})
