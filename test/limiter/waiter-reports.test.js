// What listeners and logs are told.
import { AsyncLocalStorage } from 'node:async_hooks'
import { once } from 'node:events'
import { MemoryStore } from 'fastify-limiter'
import tap from 'tap'
import { fakeTime } from '../helpers/fake-time.js'
import { onEveryStore } from '../helpers/stores.js'
import { limiterFor } from '../helpers/timeline.js'

const test = await onEveryStore(tap)

test("listeners run in the request's own async context, and hear each policy's own wait", async (t, { store, time }) => {
  const limiter = limiterFor(t, store, { queued: { max: 1, timeWindow: 1000, queue: { max: 5, maxWait: 1500 } }, plain: { max: 9, timeWindow: 1000 } })
  const trace = new AsyncLocalStorage()
  const heard = []
  for (const event of ['allowed', 'rejected']) limiter.on(event, ({ policy, waitedMs }) => heard.push(`${trace.getStore()} ${event} ${policy} ${waitedMs}`))
  for (const name of 'abc') trace.run(name, () => limiter.acquire(['queued', 'plain'], 'key'))
  await time.advance(2000)
  t.strictSame(heard, ['a allowed queued 0', 'a allowed plain 0', 'b allowed queued 1000', 'b allowed plain 0', 'c rejected queued 1500'])
})

test('a listener may call the limiter while a queue is being served', async (t, { store, time }) => {
  const limiter = limiterFor(t, store, { slot: { algorithm: 'concurrency', max: 1, queue: { max: 50 } } })
  const served = []
  const call = name => limiter.acquire('slot', 'key').then(({ release }) => served.push(name) && release())
  const later = [...'def']
  limiter.on('allowed', () => served.length > 0 && later.length > 0 && call(later.shift()))
  for (const name of 'abc') call(name)
  await time.advance(500)
  t.equal(served.join(''), 'abcdef')
})

const loggerInto = warnings => ({ info () {}, error () {}, warn: (_, message) => warnings.push(message) })

tap.test('a full store warns once a minute', async t => {
  const time = fakeTime(t)
  const warnings = []
  const limiter = limiterFor(t, new MemoryStore({ maxKeys: 10 }), { api: { max: 5, timeWindow: '1 hour' } }, { logger: loggerInto(warnings) })
  for (let key = 0; key < 100; key++) {
    await limiter.acquire('api', key)
    await time.advance(1000)
  }
  t.equal(warnings.length, 2)
  t.match(warnings[0], /store is full.*maxKeys/)
})

tap.test('in a limiter without a logger, a warning is one of the process', async t => {
  limiterFor(t, 'memory', { api: { max: 5, timeWindow: 60 } })
  t.match((await once(process, 'warning'))[0], { name: 'FastifyLimiterWarning', message: /60, which means milliseconds/ })
})

tap.test('a logger that throws breaks no decision, and its line becomes a warning of the process', async t => {
  const fail = () => { throw new Error('the disk is full') }
  const logger = { info: fail, warn: fail, error: fail }
  const limiter = limiterFor(t, 'memory', { db: { algorithm: 'concurrency', max: 1 } }, { logger })
  limiter.on('allowed', fail)
  const warned = once(process, 'warning')
  await (await limiter.acquire('db', 'a')).release()
  t.has(await limiter.acquire('db', 'a'), { allowed: true })
  t.match((await warned)[0], { name: 'FastifyLimiterWarning', message: /a listener of 'allowed' failed/ })
})
