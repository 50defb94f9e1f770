import tap from 'tap'
import { fixedWindow } from '#lib/algorithms/fixed-window.js'
import { createRule } from '#lib/algorithms/rule.js'
import { claimOn } from '#lib/stores/claim.js'
import { Transactions } from '#lib/stores/sql/transactions.js'
import { turns } from '../helpers/fake-time.js'

const call = { action: 'peek', claims: [claimOn({}, 'key', createRule(fixedWindow, { max: 1, timeWindow: 1 }))], writer: { id: 'test', transactions: 0 } }

tap.test('neither a task nor a full batch splits a run on one key', async t => {
  const updates = []
  const backend = { update: async (keys, change) => updates.push(keys.join('')) && change(keys.map(() => null)) }
  const transactions = new Transactions(backend, { keysPerUpdate: 2, updatesAtOnce: 1 }, () => {})
  const ask = key => new Promise((resolve, reject) => transactions.add({ keys: [key], call, resolve, reject }))
  await Promise.all([ask('a'), ask('b'), transactions.runAlone(async () => updates.push('task')), ask('b'), ask('c')])
  t.strictSame(updates, ['ab', 'task', 'c'])
})

tap.test('a backlog that alternates between two busy keys shares one update', async t => {
  const unanswered = []
  const backend = { update: (keys, change) => new Promise(resolve => unanswered.push(() => resolve(change(keys.map(() => null))))) }
  const transactions = new Transactions(backend, { keysPerUpdate: 10, updatesAtOnce: 4 }, () => {})
  let answered = 0
  const ask = key => transactions.add({ keys: [key], call, resolve: () => answered++, reject: t.threw })
  for (const key of 'abababababab') {
    ask(key)
    await turns()
  }
  let updates = 0
  for (; unanswered.length > 0; updates++) {
    unanswered.shift()()
    await turns()
  }
  t.strictSame({ answered, updates }, { answered: 12, updates: 3 })
})
