// One process admits nothing over its limit, whichever of its calls are slow, lost or answered late.
import assert from 'node:assert/strict'
import fc from 'fast-check'
import tap from 'tap'
import { algorithms } from '#lib/algorithms/registry.js'
import { createRule } from '#lib/algorithms/rule.js'
import { claimOn } from '#lib/stores/claim.js'
import { Fallback } from '#lib/stores/layers/fallback.js'
import { Holders } from '#lib/stores/layers/holders.js'
import { Outages, WHOLE } from '#lib/stores/layers/outages.js'
import { MemoryStore } from '#lib/stores/memory/memory-store.js'
import { fakeTime, turns } from '../../helpers/fake-time.js'
import { between, holds, listOf } from '../../helpers/property.js'

const MAX = 10

/** A link that runs its calls in order and answers them in order, each when it is told to. */
function linkTo (counters, outages) {
  const [sent, run] = [[], []]
  const send = (call, perform) => outages.errorFor('a')
    ? Promise.reject(outages.errorFor('a'))
    : new Promise((resolve, reject) => sent.push({ call, perform, resolve, reject }))
  const asSent = claim => ({ ...claim, owner: { ...claim.owner } })
  function timeOut (pending) {
    if (pending === undefined) return
    pending.isLate = true
    pending.reject(new Error('no answer'))
  }
  return {
    store: {
      acquire: ([claim], call, copy = asSent(claim)) => send(call, () => [{ ...counters.acquire([copy])[0], claim }]),
      adjust: (claim, change, call, copy = asSent(claim)) => send(call, () => ({ ...counters.adjust(copy, change), claim }))
    },
    isIdle: () => sent.length + run.length === 0,
    run (pending = sent.shift()) {
      if (pending && !pending.isLate) run.push(Object.assign(pending, { result: pending.perform() }))
    },
    answer (pending = run.shift()) {
      if (pending?.isLate) pending.call?.answeredLate?.(pending.result)
      else pending?.resolve(pending.result)
    },
    lose: () => timeOut(run.shift()),
    timeOut: () => timeOut([...run, ...sent].find(({ isLate }) => !isLate))
  }
}

const event = fc.constantFrom('ask', 'ask', 'ask', 'run', 'run', 'answer', 'answer', 'timeOut', 'timeOut', 'lose', 'down', 'up')

for (const name of ['fixed-window', 'sliding-log', 'concurrency']) {
  tap.test(name, async t => {
    fakeTime(t)
    const policy = { name: 'api', algorithm: algorithms[name], onStoreError: 'fallback' }
    const rule = createRule(policy.algorithm, { max: MAX, timeWindow: 60_000 })

    await holds(t, 300, { steps: listOf(fc.tuple(event, between(1, 4), between(1, 2)), 40) }, async ({ steps }) => {
      const outages = new Outages(1000)
      const link = linkTo(new MemoryStore().counters, outages)
      const fallback = new Fallback(link.store, { outages, listener: { failed () {} }, timeoutMs: 1000, share: 1 })
      const store = new Holders(fallback, { outages })
      let admitted = 0
      const events = {
        ...link,
        async ask (cost) {
          const [{ status }] = await store.acquire([claimOn(policy, 'a', rule, cost)])
          if (status === 'fits') admitted += cost
        },
        down: () => outages.begin(WHOLE, new Error('down')),
        up: () => outages.end(WHOLE)
      }

      for (const [event, count, cost] of [...steps, ['up', 1], ['ask', MAX, 1]]) {
        for (let done = 0; done < count; done++) event === 'ask' ? events.ask(cost) : events[event]()
        await turns(1)
      }
      while (!link.isIdle()) {
        link.run()
        link.answer()
        await turns(1)
      }
      assert.ok(admitted <= MAX, `admitted ${admitted}`)
    })
  })
}
