import { metrics } from '@opentelemetry/api'
import { MeterProvider, MetricReader } from '@opentelemetry/sdk-metrics'
import { createStore, MemoryStore } from 'fastify-limiter'
import { recordMetrics } from 'fastify-limiter/opentelemetry'
import tap from 'tap'
import { fakeTime } from '../helpers/fake-time.js'
import { runRecipe } from '../helpers/recipe.js'
import { mapBackend } from '../helpers/stores.js'
import { limiterFor } from '../helpers/timeline.js'

class Reader extends MetricReader {
  async onForceFlush () {}
  async onShutdown () {}
}

/** `read` gives each data point as `name{attributes}`, with a histogram's count and sum as its value. */
function sdk () {
  const reader = new Reader()
  const provider = new MeterProvider({ readers: [reader] })
  async function read () {
    const { resourceMetrics, errors } = await reader.collect()
    if (errors.length > 0) throw errors[0]
    return Object.fromEntries(resourceMetrics.scopeMetrics.flatMap(({ metrics }) => metrics).flatMap(({ descriptor, dataPoints }) =>
      dataPoints.map(({ attributes, value }) => [
        `${descriptor.name.replace('fastify_limiter.', '')}{${Object.entries(attributes).map(pair => pair.join('=')).join()}}`,
        typeof value === 'number' ? value : [value.count, value.sum]
      ])))
  }
  return { provider, meter: provider.getMeter('test'), read }
}

tap.test('requests, queues and leases, by policy and never by key', async t => {
  const time = fakeTime(t)
  const { meter, read } = sdk()
  const limiter = limiterFor(t, 'memory', {
    db: { algorithm: 'concurrency', max: 1, queue: { max: 2, maxWait: 2000 } },
    trial: { max: 1, timeWindow: 60_000, dryRun: true }
  })
  const stop = recordMetrics(limiter, meter)
  const [first] = Array.from({ length: 4 }, () => limiter.acquire('db', 'secret'))
  for (let count = 0; count < 2; count++) await limiter.acquire('trial', 'secret')
  await time.advance(500)
  t.has(await read(), { 'queued_requests{policy=db}': 2, 'active_leases{policy=db}': 1, 'store.up{}': 1 })
  await (await first).release()
  await time.advance(1500)

  const expected = {
    'requests{policy=db,result=allowed}': 2,
    'requests{policy=db,result=queue-full}': 1,
    'requests{policy=db,result=queue-timeout}': 1,
    'requests{policy=trial,result=allowed,dry_run=true}': 1,
    'requests{policy=trial,result=limit,dry_run=true}': 1,
    'time_in_queue{policy=db}': [2, 2.5],
    'queued_requests{policy=db}': 0
  }
  t.has(await read(), expected)
  t.notMatch(JSON.stringify(await read()), /secret|"limit\{/)
  stop()
  await limiter.acquire('trial', 'secret')
  t.has(await read(), expected, 'nothing is counted after stop')
})

tap.test('an adaptive limit shows while its policy has one key', async t => {
  const limiter = limiterFor(t, 'memory', { db: { algorithm: 'concurrency', max: 200, adaptive: { min: 30 } } })
  const { meter, read } = sdk()
  recordMetrics(limiter, meter)
  const { max } = await limiter.acquire('db', 'all')
  t.equal((await read())['limit{policy=db}'], max)
  await limiter.acquire('db', 'other')
  t.equal((await read())['limit{policy=db}'], 0, 'and not its last value, which the SDK would repeat')
})

tap.test('after stop, no level stays at its last value', async t => {
  const time = fakeTime(t)
  const away = createStore({ update: () => Promise.reject(new Error('away')) })
  const limiter = limiterFor(t, away, { db: { algorithm: 'concurrency', max: 1, adaptive: true, queue: { max: 1 } } })
  const { meter, read } = sdk()
  const stop = recordMetrics(limiter, meter)
  await limiter.acquire('db', 'all')
  limiter.acquire('db', 'all')
  await time.advance(10)
  const levels = (level, up) =>
    ({ 'queued_requests{policy=db}': level, 'active_leases{policy=db}': level, 'limit{policy=db}': level, 'store.up{}': up })
  t.has(await read(), levels(1, 0))
  stop()
  t.has(await read(), levels(0, 1))
  t.has(await read(), levels(0, 1), 'at the next reading too')

  recordMetrics(limiter, meter)()
  recordMetrics(limiter, meter)
  t.has(await read(), levels(1, 0), 'a new recording on the same meter takes over')
})

tap.test('evictions, store errors, and an outage that began before the recording', async t => {
  const time = fakeTime(t)
  const api = { max: 5, timeWindow: '1 hour' }
  const small = limiterFor(t, new MemoryStore({ maxKeys: 10 }), { api })
  const full = sdk()
  recordMetrics(small, full.meter)
  for (let key = 0; key < 13; key++) await small.acquire('api', key)
  t.has(await full.read(), { 'evicted_keys{policy=api}': 3 })

  let isDown = true
  const { update } = mapBackend()
  const limiter = limiterFor(t, createStore({ update: (...args) => isDown ? Promise.reject(new Error('away')) : update(...args) }), { api })
  await limiter.acquire('api', 'key')
  await time.settle()
  const { meter, read } = sdk()
  recordMetrics(limiter, meter)
  t.has(await read(), { 'store.up{}': 0, 'store.errors{policy=api}': 1 })
  isDown = false
  await time.advance(1000)
  t.has(await read(), { 'store.up{}': 1 })
})

tap.test('a wrong argument is an error that says what is wanted', async t => {
  const { provider, meter } = sdk()
  t.throws(() => recordMetrics(undefined, meter), /app.limiter/)
  t.throws(() => recordMetrics(limiterFor(t, 'memory', {}), provider), /getMeter/)
})

tap.test("the manual's two recipes give the same figures", async t => {
  const { provider, read } = sdk()
  metrics.setGlobalMeterProvider(provider)
  const first = await runRecipe(t, 'metrics.md', 'Metrics')
  await first.app.inject('/')
  t.has(await read(), { 'requests{policy=default,result=allowed}': 1 })

  const { app } = await runRecipe(t, 'metrics.md', 'Prometheus')
  const time = fakeTime(t)
  const beside = sdk()
  recordMetrics(app.limiter, beside.meter)
  const [held] = Array.from({ length: 3 }, () => app.limiter.acquire('default', 'key'))
  await time.advance(250)
  await (await held).release()
  const figures = await beside.read()
  time.restore()

  const lines = (await app.inject('/metrics')).body.split('\n').filter(line => /^fastify_limiter_/.test(line) && !/_bucket/.test(line))
  const { 'time_in_queue{policy=default}': [count, sum], ...others } = figures
  t.strictSame(
    lines.map(line => line.replace(/^fastify_limiter_|_total|"/g, '')).sort(),
    [
      `time_in_queue_seconds_count{policy=default} ${count}`,
      `time_in_queue_seconds_sum{policy=default} ${sum}`,
      ...Object.entries(others).map(([name, value]) => `${name.replace('.', '_').replace('{}', '')} ${value}`)
    ].sort()
  )
})
