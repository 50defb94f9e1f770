import assert from 'node:assert/strict'
import fc from 'fast-check'
import { createLimiter } from 'fastify-limiter'
import tap from 'tap'
import { turns } from '../helpers/fake-time.js'
import { spentUnder } from '../helpers/models.js'
import { between, holds, listOf } from '../helpers/property.js'
import { onEveryStore } from '../helpers/stores.js'
import { callers, leftovers } from '../helpers/timeline.js'

const total = requests => requests.reduce((sum, { cost }) => sum + cost, 0)
const policyOf = (algorithm, fields) => fc.record({ algorithm: fc.constant(algorithm), max: between(1, 5), ...fields }, { noNullPrototype: true })
const timeWindow = between(1, 30)
const timedPolicy = fc.oneof(
  policyOf('fixed-window', { timeWindow }),
  policyOf('sliding-log', { timeWindow }),
  policyOf('sliding-window', { timeWindow, segments: between(1, 4) }),
  policyOf('sliding-counter', { timeWindow }),
  policyOf('token-bucket', { timeWindow, refill: between(1, 5), refillMode: fc.constantFrom('smooth', 'step') })
)
const slotsPolicy = policyOf('concurrency')
const pacedPolicy = policyOf('leaky-bucket', { timeWindow, capacity: fc.nat(8) })
const queue = fc.record({ max: fc.nat(8), order: fc.constantFrom('oldest-first', 'newest-first') })
const acquire = fc.record({ cost: fc.oneof(fc.constant(1), between(1, 4)), policies: fc.shuffledSubarray(['p0', 'p1', 'p2'], { minLength: 1 }) })
const steps = listOf(fc.oneof(acquire, acquire, acquire, fc.record({ pause: between(1, 25) }), fc.record({ end: fc.nat(6) })), 40)

/** .NET's queue rules, looking at the head each millisecond. */
function modelOf (policy, now) {
  const log = []
  let charges = []
  let waiters = []
  const newestFirst = policy.queue.order === 'newest-first'
  const fits = ({ cost }) => cost + (policy.algorithm === 'concurrency' ? total(charges) : spentUnder[policy.algorithm](policy, charges, now)) <= policy.max
  const note = (...words) => log.push(`${words.join(' ')} at ${now}`)
  const admit = request => {
    charges.push({ ...request, at: now })
    note(request.name)
  }
  const serve = () => {
    while (waiters.length > 0 && fits(waiters.at(newestFirst ? -1 : 0))) admit(newestFirst ? waiters.pop() : waiters.shift())
  }
  return {
    log,
    queued: () => total(waiters),
    acquire (request) {
      if (request.cost > policy.max) return note(request.name, 'cost')
      if (fits(request) && (newestFirst || waiters.length === 0)) return admit(request)
      if (request.cost + (newestFirst ? 0 : total(waiters)) > policy.queue.max) return note(request.name, policy.queue.max > 0 ? 'queue-full' : 'limit')
      waiters.push(request)
      while (total(waiters) > policy.queue.max) note(waiters.shift().name, 'queue-evicted')
    },
    end (name) {
      if (waiters.some(waiter => waiter.name === name)) note(name, 'aborted')
      waiters = waiters.filter(waiter => waiter.name !== name)
      if (policy.algorithm === 'concurrency') charges = charges.filter(charge => charge.name !== name)
      serve()
    },
    pause (milliseconds) {
      for (const until = now + milliseconds; now < until; serve()) now++
    }
  }
}

const endCall = call => call.result ? call.release() : call.abort()
const test = await onEveryStore(tap)

test("random scenarios follow .NET's queue rules to the millisecond", (t, context) => holds(t, context.kind === 'memory' ? 150 : 40, {
  limit: fc.oneof(timedPolicy, timedPolicy, slotsPolicy), queue, steps
}, async ({ limit, queue, steps }) => {
  const { time, newStore } = context
  const policy = { ...limit, queue }
  const limiter = createLimiter({ policies: { tested: policy }, store: newStore() })
  const { log, calls, start } = callers(limiter, time)
  const model = modelOf(policy, time.elapsed())
  const end = name => {
    model.end(name)
    return endCall(calls[name])
  }

  try {
    for (const [index, { cost, pause, end: back }] of steps.entries()) {
      if (cost !== undefined) {
        model.acquire({ name: `r${index}`, cost })
        await start(`r${index}`, 'tested', { cost })
      } else if (pause !== undefined) {
        model.pause(pause)
        await time.advance(pause)
      } else if (back < Object.keys(calls).length) {
        await end(Object.keys(calls).at(-1 - back))
      }
      assert.deepEqual(log.toSorted(), model.log.toSorted())
    }
    assert.equal((await limiter.peek('tested', 'key')).queued, model.queued())
    for (const name of Object.keys(calls)) await end(name)
    assert.deepEqual(leftovers(limiter, context), [])
  } finally {
    await limiter.close()
  }
}))

const queued = limit => fc.tuple(limit, queue).map(([limit, queue]) => ({ ...limit, queue: { ...queue, maxWait: '1 hour' } }))
const waitingPolicy = fc.oneof(queued(timedPolicy), queued(slotsPolicy), pacedPolicy)

function assertWithinLimit (policy, charges, cost) {
  const last = charges.at(-1)
  if (policy.algorithm === 'leaky-bucket') assert.ok(!last || Date.now() - last.at > last.cost * policy.timeWindow / policy.max - 2, 'keeps the pace')
  else if (policy.algorithm !== 'concurrency') assert.ok(spentUnder[policy.algorithm](policy, charges, Date.now()) + cost <= policy.max, 'keeps the limit')
}

/** Each round frees all slots and returns all quota, so it must answer somebody until all have had an answer. */
async function drain (calls, log, time) {
  for (let answered = -1; log.length > answered; await time.advance(500)) {
    answered = log.length
    await Promise.all(Object.values(calls).map(({ result }) => result?.release()))
  }
  assert.equal(log.length, Object.keys(calls).length)
}

test('requests that wait for several policies keep every limit, and none is left waiting', (t, context) => holds(t, context.kind === 'memory' ? 100 : 25, {
  policies: fc.record({ p0: waitingPolicy, p1: waitingPolicy, p2: waitingPolicy }), maxWaiting: between(1, 20), steps
}, async ({ policies, maxWaiting, steps }) => {
  const { time, newStore } = context
  const limiter = createLimiter({ policies, maxWaiting, store: newStore() })
  const { log, calls, start } = callers(limiter, time)
  const charges = { p0: [], p1: [], p2: [] }
  const faults = []
  limiter.on('allowed', ({ policy, cost }) => {
    try {
      assertWithinLimit(policies[policy], charges[policy], cost)
      assert.ok(limiter.stats()[policy].inFlight <= policies[policy].max)
    } catch (error) {
      faults.push(`${policy}: ${error.message}`)
    }
    charges[policy].push({ at: Date.now(), cost })
  })

  try {
    for (const [index, { cost, policies, pause, end }] of steps.entries()) {
      const earlier = Object.values(calls).at(-1 - end)
      if (cost !== undefined) await start(`r${index}`, policies, { cost })
      else if (pause !== undefined) await time.advance(pause)
      else if (earlier) await endCall(earlier)
      assert.ok(Object.values(limiter.stats()).reduce((sum, { waiting }) => sum + waiting, 0) <= maxWaiting)
    }
    await drain(calls, log, time)
    assert.deepEqual([...faults, ...leftovers(limiter, context)], [])
  } finally {
    await limiter.close()
  }
}))

test('calls, aborts and releases that cross on their way to the store leave nothing behind', (t, context) => holds(t, 40, {
  policies: fc.record({ p0: queued(slotsPolicy), p1: waitingPolicy, p2: waitingPolicy }), gaps: fc.infiniteStream(fc.nat(2)), steps
}, async ({ policies, gaps, steps }) => {
  const { time, newStore } = context
  const limiter = createLimiter({ policies, store: newStore() })
  const hasty = { ...time, settle: () => turns(gaps.next().value) }
  const { log, calls, start } = callers(limiter, hasty)
  try {
    for (const [index, { cost, policies: names, pause, end }] of steps.entries()) {
      const earlier = Object.values(calls).at(-1 - end)
      if (cost !== undefined) await start(`r${index}`, names, { cost })
      else if (pause !== undefined) await time.advance(pause)
      else if (earlier) endCall(earlier)
      assert.ok(limiter.stats().p0.inFlight <= policies.p0.max)
    }
    await drain(calls, log, time)
    assert.deepEqual(leftovers(limiter, context), [])
    for (const name of Object.keys(policies)) assert.equal((await limiter.peek(name, 'key')).resetMs, 0)
    assert.equal((await limiter.peek('p0', 'key')).remaining, policies.p0.max)
  } finally {
    await limiter.close()
  }
}))

const withQueue = limit => fc.tuple(limit, between(1, 12)).map(([limit, max]) => ({ ...limit, queue: { max } }))
const exactPolicy = timedPolicy.filter(({ algorithm, refillMode }) => algorithm !== 'sliding-counter' && refillMode !== 'smooth')

// `acquire` needs a place in the queue, and `tryAcquire` needs all who wait to have gone.
const RETRIES = [
  { call: 'acquire', tight: true, policy: fc.oneof(withQueue(timedPolicy), withQueue(timedPolicy), pacedPolicy) },
  { call: 'tryAcquire', tight: true, policy: fc.oneof(withQueue(exactPolicy), withQueue(exactPolicy), pacedPolicy) },
  { call: 'tryAcquire', tight: false, policy: withQueue(policyOf('sliding-counter', { timeWindow: between(5, 30) })) }
]

for (const { call, tight, policy } of RETRIES) {
  test(`behind a full queue, the retryAfterMs of ${call} is true${tight ? ' and tight' : ''}`, (t, { newStore, time }) => holds(t, 20, {
    policy, pauses: listOf(fc.nat(9), 4)
  }, async ({ policy, pauses }) => {
    const limiter = createLimiter({ policies: { tested: policy }, store: newStore() })
    const refusalOf = async call => {
      const result = await Promise.race([limiter[call]('tested', 'key'), time.settle()])
      return result?.allowed === false ? result : undefined
    }
    try {
      for (const pause of [...pauses, 0]) {
        await time.advance(pause)
        while (await refusalOf('acquire') === undefined);
      }
      const { retryAfterMs } = await refusalOf(call)
      await time.advance(retryAfterMs - 1)
      if (tight) assert.notEqual(await refusalOf(call), undefined, `${retryAfterMs} is too long`)
      await time.advance(1)
      assert.equal(await refusalOf(call), undefined, `${retryAfterMs} is too short`)
    } finally {
      await limiter.close()
    }
  }))
}
