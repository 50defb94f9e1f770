import { setTimeout as sleep } from 'node:timers/promises'
import tap from 'tap'
import { Deadline } from '#lib/stores/layers/deadline.js'
import { SilenceError } from '#lib/stores/store-errors.js'
import { turns } from '../../helpers/fake-time.js'
import { stall } from '../../helpers/redis-apps.js'
import { claimFor, fits, stubStore } from './stub.js'

const claim = claimFor('a')

function setUp (timeoutMs) {
  const store = stubStore()
  const deadline = new Deadline(store, timeoutMs)
  return { calls: store.calls, ask: () => deadline.acquire([claim]).catch(error => error), deadline }
}

tap.test('a store that answers nothing is silent, and its call abandoned', async t => {
  const { calls, ask } = setUp(20)
  t.type(await ask(), SilenceError)
  t.ok(calls[0].details[1].abandoned)
})

tap.test('calls are late alone while the store answers probes, wherever they stand among the others', async t => {
  const store = { ...stubStore(), probe: async () => {} }
  const deadline = new Deadline(store, 400)
  const ask = () => deadline.acquire([claim]).catch(error => error)
  const [first, , third] = [ask(), ask(), ask()]
  store.calls[1].resolve([])
  const afterProbe = sleep(230).then(ask)
  for (const error of await Promise.all([first, third, afterProbe])) t.equal(`${error.constructor.name}: ${error.message}`, 'Error: no answer within 400 ms')
})

tap.test('time in which the process is busy does not count', async t => {
  const { calls, ask } = setUp(300)
  const asked = ask()
  stall(400)
  await sleep(1)
  await turns()
  calls[0].resolve([])
  t.same(await asked, [])
})

tap.test('answers to earlier calls give the later ones their time again, up to ten timeouts', async t => {
  const { calls, ask } = setUp(200)
  const asked = Array.from({ length: 200 }, ask)
  for (const { resolve } of calls.slice(0, 200)) {
    if (calls[199].details[1].abandoned) break
    resolve(await sleep(20, []))
  }
  t.same(await asked[11], [], 'it waited for longer than the timeout')
  t.type(await asked[199], Error)
  t.notOk(await asked[199] instanceof SilenceError)
})

tap.test('a call whose timeout restarts reaches the longest wait before the calls that are then ahead of it', async t => {
  const { calls, ask } = setUp(200)
  const late = ask()
  stall(1500)
  const ahead = ask()
  calls[0].details[1].restartTimeout()
  stall(500)
  t.type(await late, Error)
  calls[1].resolve([])
  t.same(await ahead, [])
})

tap.test('a call whose timeout restarts waits behind those that were made meanwhile', async t => {
  const { calls, ask } = setUp(500)
  const [late] = Array.from({ length: 31 }, ask)
  const [first, ...ahead] = calls
  first.details[1].restartTimeout()
  for (const { resolve } of [...ahead, first]) resolve(await sleep(20, []))
  t.same(await late, [])
})

tap.test('a late answer is handed to the caller', async t => {
  const { calls, deadline } = setUp(20)
  const late = []
  await t.rejects(deadline.acquire([claim], { abandoned: false, answeredLate: answer => late.push(answer) }))
  calls[0].resolve([fits(claim)])
  await turns()
  t.has(late, [[{ status: 'fits' }]])
})

tap.test("a client's error keeps its words, and loses its keys", async t => {
  const { calls, ask } = setUp(30_000)
  const asked = ask()
  calls[0].reject(Object.assign(new Error('no room for {secret}'), { command: 'secret' }))
  t.has(await asked, { message: 'no room for {...}' })
  t.notOk('command' in await asked)
})
