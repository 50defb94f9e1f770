import tap from 'tap'
import { acquireAcross } from '#lib/stores/across-groups.js'
import { turns } from '../helpers/fake-time.js'
import { claimFor, fits, stubStore } from './layers/stub.js'

tap.test("each group's answer restarts the timeout, so a far store that answers is not taken for down", async t => {
  const store = stubStore()
  const claims = ['a', 'b', 'c'].map(key => claimFor(key))
  let restarts = 0
  const asked = acquireAcross(store, claims, key => key, { abandoned: false, restartTimeout: () => restarts++ })
  for (const [index, claim] of claims.entries()) {
    t.equal(restarts, index)
    store.calls.pop().resolve([fits(claim)])
    await turns()
  }
  t.equal((await asked).length, 3)
})
