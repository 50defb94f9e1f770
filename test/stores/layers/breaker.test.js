import tap from 'tap'
import { Breaker } from '#lib/stores/layers/breaker.js'
import { Outages, WHOLE } from '#lib/stores/layers/outages.js'
import { misconfigured, NotSentError, SilenceError, UnreadableKeyError } from '#lib/stores/store-errors.js'
import { fakeTime } from '../../helpers/fake-time.js'
import { claimFor, stubStore } from './stub.js'

function setUp (t) {
  const [time, store, changes] = [fakeTime(t), stubStore(), []]
  const outages = new Outages(250).on('down', ({ message }) => changes.push(message)).on('up', () => changes.push('up'))
  const breaker = new Breaker(store, outages, WHOLE)
  /** Ends the latest call, with the error if there is one. */
  function answer (error) {
    store.calls.at(-1)[error ? 'reject' : 'resolve'](error)
    return time.settle()
  }
  const ask = () => breaker.acquire([claimFor('a')]).catch(error => error)
  const fail = error => ask() && answer(error)
  return { time, breaker, outages, changes, ask, answer, fail, methods: () => store.calls.map(({ method }) => method) }
}

tap.test('a failed call is an outage only if a probe fails too', async t => {
  const { changes, answer, fail, methods } = setUp(t)
  await fail(new Error('once'))
  await answer()
  t.same(changes, [])
  await fail(new Error('again'))
  await answer(new Error('gone'))
  t.same([changes, methods()], [['gone'], ['acquire', 'probe', 'acquire', 'probe']])
})

tap.test('an unreadable key is not worth a probe', async t => {
  const { changes, fail, methods } = setUp(t)
  await fail(new UnreadableKeyError('spoilt'))
  t.same([changes, methods()], [[], ['acquire']])
})

tap.test('after silence no call is sent, and one probe at a time looks for the store', async t => {
  const { time, outages, changes, ask, answer, fail, methods } = setUp(t)
  await fail(new SilenceError('silent'))
  t.type(await ask(), NotSentError)
  await time.advance(5000)
  t.same(methods(), ['acquire', 'probe'])
  await answer(new Error('still gone'))
  await time.advance(250)
  await answer()
  t.same([changes, outages.errorFor('a')], [['silent', 'up'], undefined])
})

tap.test('an outage that turns out to be a wrong set-up is told again, once', async t => {
  const { time, changes, answer, fail } = setUp(t)
  await fail(new SilenceError('silent'))
  for (let count = 0; count < 2; count++) await time.advance(250).then(() => answer(misconfigured('WRONGPASS', 'Mend it.')))
  t.match(changes.join(), /^silent,[^,]*WRONGPASS[^,]*$/)
})

tap.test('close ends the probes', async t => {
  const { time, breaker, fail } = setUp(t)
  await fail(new SilenceError('silent'))
  breaker.close()
  t.equal(time.pending(), 0)
})
