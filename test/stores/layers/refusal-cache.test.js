import tap from 'tap'
import { RefusalCache } from '#lib/stores/layers/refusal-cache.js'
import { fakeTime } from '../../helpers/fake-time.js'
import { claimFor, refusal, stubStore } from './stub.js'

const claim = claimFor('a')

async function refusedOnce (t, decisionFor) {
  const [time, store] = [fakeTime(t), stubStore()]
  const cache = new RefusalCache(store)
  const asked = cache.acquire([claim])
  store.calls.pop().resolve([decisionFor(claim)])
  await asked
  return { time, cache, asksStore: claim => cache.acquire([claim]) instanceof Promise }
}

for (const [waitMs, trustedMs] of [[300, 300], [5000, 1000]]) {
  tap.test(`a refusal for ${waitMs} ms is repeated for ${trustedMs} ms`, async t => {
    const { time, cache, asksStore } = await refusedOnce(t, claim => refusal(claim, waitMs))
    await time.advance(trustedMs - 1)
    t.has(cache.acquire([claim]), [{ status: 'refused', waitMs: waitMs - trustedMs + 1 }])
    await time.advance(1)
    t.ok(asksStore(claim))
  })
}

tap.test('it holds for the same key and cost, until a change', async t => {
  const { cache, asksStore } = await refusedOnce(t, claim => refusal(claim, 5000))
  t.same([claimFor('a'), claimFor('b'), claimFor('a', 2)].map(asksStore), [false, true, true])
  cache.adjust(claim, { type: 'reset' })
  t.ok(asksStore(claim))
})

for (const [name, fields] of Object.entries({ 'without a known end': { waitMs: Infinity }, 'of the fallback': { source: 'fallback' } })) {
  tap.test(`a refusal ${name} is not remembered`, async t => {
    const { asksStore } = await refusedOnce(t, claim => ({ ...refusal(claim, 5000), ...fields }))
    t.ok(asksStore(claim))
  })
}
