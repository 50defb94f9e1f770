import { readFileSync } from 'node:fs'
import { isDeepStrictEqual } from 'node:util'
import { createLimiter } from 'fastify-limiter'
import tap from 'tap'
import { onEveryStore } from '../helpers/stores.js'

const TICK = 1000
const scenarios = readFileSync(new URL('../fixtures/dotnet-traces.jsonl', import.meta.url), 'utf8').trim().split('\n').map(line => JSON.parse(line))

function policyOf ({ algorithm, options }) {
  const own = {
    'fixed-window': { timeWindow: TICK },
    'sliding-window': { timeWindow: TICK * options.segments, segments: options.segments },
    'token-bucket': { timeWindow: TICK, refill: options.tokensPerPeriod, refillMode: 'step' },
    concurrency: {}
  }
  return { algorithm, max: options.limit, queue: { max: options.queueLimit, order: options.queueOrder, maxWait: '1 day' }, ...own[algorithm] }
}

/** Gives the first step at which we differ from .NET. */
async function replay (scenario, store, time) {
  const limiter = createLimiter({ policies: { trace: policyOf(scenario) }, store })
  const requests = new Map()
  let settled

  const operations = {
    acquire ({ id, cost }) {
      const request = { controller: new AbortController() }
      requests.set(id, request)
      limiter.acquire('trace', 'key', { cost, signal: request.controller.signal }).then(result => {
        request.result = result
        settled[result.allowed ? 'granted' : 'rejected'].push(id)
      }, () => {})
    },
    release: ({ id }) => requests.get(id).result.release(),
    cancel: ({ id }) => requests.get(id).controller.abort(),
    tick: () => time.advance(TICK)
  }

  try {
    for (const [index, step] of scenario.steps.entries()) {
      settled = { granted: [], rejected: [] }
      await operations[step.op](step)
      await time.settle()
      const { queued, remaining } = await limiter.peek('trace', 'key')
      const ascending = ids => ids.sort((one, other) => one - other)
      const ours = { ...step, granted: ascending(settled.granted), rejected: ascending(settled.rejected), queued, available: remaining }
      if (!isDeepStrictEqual(ours, step)) return { index, step, ours }
    }
  } finally {
    await limiter.close()
    await time.settle()
  }
}

const test = await onEveryStore(tap)

// The shared stores are slow to steer, so they take half of the traces each.
const SKIPS = { redis: 0, backend: 1 }

test('every step of a .NET trace matches', async (t, { kind, newStore, time }) => {
  t.equal(scenarios.length, 160)
  for (const scenario of scenarios.filter((_, index) => index % 2 !== SKIPS[kind])) t.same(await replay(scenario, newStore(), time), undefined, scenario.name)
})
