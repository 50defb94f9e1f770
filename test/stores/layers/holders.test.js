import tap from 'tap'
import { concurrency } from '#lib/algorithms/concurrency.js'
import { createRule } from '#lib/algorithms/rule.js'
import { claimOn } from '#lib/stores/claim.js'
import { Holders } from '#lib/stores/layers/holders.js'
import { Outages } from '#lib/stores/layers/outages.js'
import { fakeTime } from '../../helpers/fake-time.js'
import { fits, stubStore } from './stub.js'

const rule = createRule(concurrency, { max: 100, leaseTime: 3_600_000 })
const policy = { name: 'slots', algorithm: concurrency, onStoreError: 'fallback' }
const byFallback = claim => ({ ...fits(claim), source: 'fallback' })

/** Each key is a part of its own. `answer` replies to the open calls, and names each as "<type> <key>". */
function open (t) {
  const [time, store] = [fakeTime(t), stubStore()]
  const outages = new Outages(250, key => key)
  const holders = new Holders(store, { outages })

  async function answer (decisionFor) {
    const names = store.calls.splice(0).map(({ method, details: [claims, change], resolve }) => {
      resolve(method === 'acquire' ? claims.map(decisionFor) : decisionFor(claims))
      return `${change?.type ?? method} ${[claims].flat()[0].key}`
    })
    await time.settle()
    return names
  }

  /** Takes a lease, and gives it back in a call that fails. */
  async function failToRelease (key) {
    const asked = holders.acquire([claimOn(policy, key, rule, 1)])
    await answer(claim => fits(claim))
    holders.adjust((await asked)[0].claim, { type: 'release', amount: 1 })
    await answer(byFallback)
  }

  return { time, holders, outages, answer, failToRelease }
}

tap.test('a release that failed alone is made good, though another part is down', async t => {
  const { time, outages, answer, failToRelease } = open(t)
  outages.begin('other', new Error('down'))
  await failToRelease('a')
  await time.advance(250)
  t.same(await answer(claim => fits(claim)), ['renew a'])
  t.equal(time.pending(), 0)
})

tap.test('one that failed in an outage waits for its end', async t => {
  const { time, outages, answer, failToRelease } = open(t)
  const failing = failToRelease('a')
  outages.begin('a', new Error('down'))
  await failing
  await time.advance(60_000)
  t.same(await answer(byFallback), [])
  outages.end('a')
  t.same(await answer(claim => fits(claim)), ['renew a'])
  t.equal(time.pending(), 0)
})

tap.test('a key that fails for good is given up', async t => {
  const { time, answer, failToRelease } = open(t)
  await failToRelease('a')
  let renewals = 0
  for (let step = 0; step < 100; step++) {
    await time.advance(250)
    renewals += (await answer(byFallback)).length
  }
  t.same([renewals, time.pending()], [20, 0])
})

tap.test('two objects with one name are one policy', async t => {
  const { holders, answer } = open(t)
  const asked = [policy, { ...policy }].map(each => holders.acquire([claimOn(each, 'a', rule, 1)]))
  await answer(claim => fits(claim))
  t.same((await Promise.all(asked)).map(([{ claim }]) => claim.owner.held), [2, 2])
})
