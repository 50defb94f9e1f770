import tap from 'tap'
import { Batches } from '#lib/stores/backend/batches.js'
import { turns } from '../helpers/fake-time.js'

/** Gives how often the timeout of a call restarts, which waits behind pieces of work that end as `ends` say. */
async function restartsBehind (...ends) {
  const backend = { update: async (keys, change) => change(keys.map(() => null)) }
  const batches = new Batches(backend, { keysPerUpdate: 10, updatesAtOnce: 1 })
  let restarts = 0
  const call = { abandoned: false, restartTimeout: () => restarts++ }
  const ask = () => new Promise((resolve, reject) => batches.add({ keys: ['k'], decide: () => [], call, resolve, reject }))
  await Promise.allSettled([...ends.map(end => batches.runAlone(() => turns().then(end))), ask()])
  // Nothing is ahead of this one.
  await ask()
  return restarts
}

tap.test('an answer to other work, such as a sweep, is no silence for the calls that wait behind it', async t => {
  t.equal(await restartsBehind(() => {}), 1)
  t.equal(await restartsBehind(() => {}, () => {}, () => {}), 3)
  t.equal(await restartsBehind(() => { throw new Error('lock timeout') }), 0)
})

tap.test('a backlog that alternates between two busy keys shares one update', async t => {
  const unanswered = []
  const backend = { update: (keys, change) => new Promise(resolve => unanswered.push(() => resolve(change(keys.map(() => null))))) }
  const batches = new Batches(backend, { keysPerUpdate: 10, updatesAtOnce: 4 })
  let answered = 0
  const ask = key => batches.add({ keys: [key], decide: () => [], resolve: () => answered++, reject: t.threw })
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
