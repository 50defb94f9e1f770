import assert from 'node:assert/strict'
import fc from 'fast-check'
import tap from 'tap'
import { Order } from '#lib/limiter/queue/order/order.js'
import { between, holds, listOf } from '../helpers/property.js'

const total = entries => entries.reduce((sum, { cost }) => sum + cost, 0)
const entryOf = (sequence, { cost = 1, priority = 0, tenant, weight = 1 }) => ({ cost, sequence, standing: { priority, tenant, weight } })

function serveFirst (order, now = 0) {
  const entry = order.first
  order.started(entry, now, false)
  order.remove(entry, now)
  return entry
}

tap.test('with one tenant it is a sorted array', t => {
  const step = fc.record({ adds: fc.boolean(), priority: between(-2, 2), cost: between(1, 3), pick: fc.nat(), amount: between(1, 8) })
  const inOrder = (one, other) => other.standing.priority - one.standing.priority || one.sequence - other.sequence

  return holds(t, 200, { direction: fc.constantFrom(1, -1), steps: listOf(step, 60) }, async ({ direction, steps }) => {
    const order = new Order()
    const model = []
    for (const [index, step] of steps.entries()) {
      const newcomer = entryOf(direction * index, step)
      const behind = model.filter(entry => inOrder(newcomer, entry) < 0).reverse()
      const needed = behind.findIndex((_, at) => total(behind.slice(0, at + 1)) >= step.amount)
      assert.deepEqual(order.victimsFor(newcomer, step.amount, 0), needed < 0 ? undefined : behind.slice(0, needed + 1))
      assert.equal(order.wouldBeFirst(newcomer, 0), behind.length === model.length)

      if (step.adds || step.pick % 3 === 0 || model.length === 0) order.add(model[model.length] = newcomer, 0)
      else order.remove(model.splice(step.pick % model.length, 1)[0], 0)
      model.sort(inOrder)
      assert.deepEqual([[...order.upcoming()], order.cost, order.isIdle], [model, total(model), model.length === 0])
    }
  })
})

tap.test('with many tenants it serves in the order that it foretold, and ends idle', t => {
  const request = fc.record({ priority: between(0, 1), cost: between(1, 4), tenant: between(1, 4) })
  return holds(t, 200, { requests: listOf(request, 60) }, async ({ requests }) => {
    const order = new Order()
    for (const [index, { tenant, ...rest }] of requests.entries()) {
      const entry = entryOf(index, { ...rest, tenant: `t${tenant}`, weight: 2 ** tenant })
      const wouldBeFirst = order.wouldBeFirst(entry, 0)
      order.add(entry, 0)
      assert.equal(order.first === entry, wouldBeFirst)
      if (index % 4 === 3) serveFirst(order)
    }
    for (const entry of [...order.upcoming()]) assert.equal(serveFirst(order), entry)
    assert.ok(order.isIdle)
  })
})

tap.test('a stream of new tenants does not starve one that stays', async t => {
  const order = new Order()
  let sequence = 0
  for (let count = 0; count < 100; count++) order.add(entryOf(sequence++, { tenant: 'regular' }), 0)
  for (let count = 0; count < 20; count++) order.add(entryOf(sequence++, { tenant: `once ${sequence}` }), 0)
  let regulars = 0
  for (let turn = 0; turn < 2100; turn++) {
    if (serveFirst(order).standing.tenant === 'regular') regulars++
    else order.add(entryOf(sequence++, { tenant: `once ${sequence}` }), 0)
  }
  t.ok(regulars >= 50, `${regulars} turns, of an equal share of 100`)
})

tap.test('the comparisons for a join and a turn grow with the logarithm of the priorities and tenants', async t => {
  const readsAt = (size, standingOf) => {
    const order = new Order()
    let reads = 0
    const counted = sequence => Object.defineProperty(entryOf(0, standingOf(sequence)), 'sequence', { get: () => ++reads && sequence })
    for (let sequence = 0; sequence < size; sequence++) order.add(counted(sequence), 0)
    reads = 0
    for (let sequence = size; sequence < size + 100; sequence++) {
      order.add(counted(sequence), 0)
      serveFirst(order)
    }
    return reads
  }
  const byTenant = sequence => ({ tenant: `t${sequence}` })
  const byPriority = sequence => ({ priority: sequence * 7919 % 100_003 })
  t.ok(readsAt(20_000, byTenant) < 3 * readsAt(200, byTenant))
  t.ok(readsAt(20_000, byPriority) <= 3 * readsAt(200, byPriority))
})
