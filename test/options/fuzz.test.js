// Whatever the options, the app limits as told or does not start. A crash or a 500 is a fault.
import fc from 'fast-check'
import tap from 'tap'
import { start } from './start.js'

const junk = fc.oneof(
  fc.anything({
    maxDepth: 1,
    withBigInt: true,
    withBoxedValues: true,
    withDate: true,
    withMap: true,
    withSet: true,
    withNullPrototype: true,
    withSparseArray: true,
    withTypedArray: true
  }),
  fc.constantFrom(Symbol('junk'), /junk/, new Error('junk'), Promise.resolve(), '__proto__', 'constructor', '5', -0, 2 ** 53, 1n, '1 month')
)
const mostly = valid => fc.oneof({ arbitrary: valid, weight: 70 }, { arbitrary: junk, weight: 1 })
const oneOf = (...values) => mostly(fc.constantFrom(...values))
const fields = (required, optional = {}) => mostly(fc.record({ ...required, ...optional }, { requiredKeys: Object.keys(required) }))

const count = oneOf(1, '2', 1000, Number.MAX_SAFE_INTEGER)
const duration = oneOf(1, 1000, '90s', '1 Minute', '100 years')
const max = oneOf(0, 1, 5, 100_000, Number.MAX_SAFE_INTEGER, '7', () => 2.5, async () => '3')
const timeWindow = fc.oneof(duration, fc.constant(() => '1s'))
const cost = oneOf(0, 1, 3, () => 2)
const queue = fields({ max: oneOf(0, 3) }, { order: oneOf('oldest-first', 'newest-first'), maxWait: duration })
const counted = { queue, countWhen: oneOf(() => true) }

const settings = {
  allowList: mostly(fc.array(oneOf('ann', 7, '10.0.0.0/8', '2001:db8::/32'), { maxLength: 2 })),
  headers: oneOf(false, 'draft-6', 'draft-12', ['x-ratelimit', 'draft-11']),
  hook: oneOf('onRequest', 'preParsing', 'preHandler'),
  ipv6Subnet: oneOf(0, 128),
  keyGenerator: oneOf(() => 'key', () => undefined),
  onStoreError: oneOf('allow', 'reject'),
  problemDetails: oneOf(true, 'false')
}
const common = { cost, dryRun: oneOf(false, true), block: fields({ duration }, { after: count, factor: oneOf(1, 1.5, 1000) }) }

const policy = fc.oneof(...[
  ['fixed-window', { timeWindow }, counted],
  ['sliding-window', { timeWindow }, { ...counted, segments: oneOf(1, 7, 1000) }],
  ['sliding-log', { timeWindow }, counted],
  ['sliding-counter', { timeWindow }, counted],
  ['token-bucket', { timeWindow }, { ...counted, refill: count, refillMode: oneOf('smooth', 'step') }],
  ['leaky-bucket', { timeWindow }, { capacity: count }],
  ['concurrency', {}, { queue, leaseTime: duration }],
  ['calendar-window', { period: oneOf('hour', 'week', 'month') }, { ...counted, timeZone: oneOf('UTC', 'asia/kolkata', () => 'Europe/Paris') }]
].map(([name, required, optional]) => fields({ algorithm: oneOf(name), max, ...required }, { ...optional, ...common, headers: settings.headers })))

const item = fc.oneof(oneOf('a', 'b'), fields({ policy: oneOf('a', 'b') }, { cost }), policy)
const choice = fc.oneof(item, fc.array(item, { minLength: 1, maxLength: 3 }), fc.constantFrom(false, undefined))
const options = fc.record(
  {
    policies: fields({ a: policy, b: policy }),
    always: item,
    defaultPolicy: choice,
    maxWaiting: count,
    mode: oneOf('enforce', 'dry-run', 'off'),
    clientIp: oneOf('X-Real-IP', () => null),
    ...settings
  },
  { requiredKeys: ['policies'] }
)

/** Gives how each run ended. */
async function fuzz (t, optionsArbitrary, choiceArbitrary, numRuns) {
  const endings = { started: 0, stopped: 0 }
  await fc.assert(fc.asyncProperty(optionsArbitrary, choiceArbitrary, async (options, rateLimit) => {
    let app
    try {
      app = await start(options, rateLimit)
    } catch (error) {
      endings.stopped++
      const clear = /^fastify-limiter: (a name in )?(options|POST \/items).* (is|has) .*[.?]$/s.test(error.message) && error.message.length < 1000
      if (clear && error.code?.startsWith('FST_LIMITER_')) return
      throw error
    }
    endings.started++
    const { statusCode, headers, body } = await app.inject({ method: 'POST', url: '/items' })
    await app.close()
    if (statusCode !== 200 && statusCode !== 429) throw new Error(body)
    const figures = Object.entries(headers).filter(([name]) => /ratelimit|retry-after/.test(name)).map(([, value]) => value).join(' ')
    if (/NaN|Infinity|undefined|\de\+|[ =]-\d|^-|\d\.\d/.test(figures)) throw new Error(`a header holds no whole number: ${figures}`)
  }), { seed: 20, numRuns })
  t.comment(JSON.stringify(endings))
  return endings
}

tap.test('options that are mostly right', async t => {
  const { started, stopped } = await fuzz(t, options, choice, 400)
  t.ok(started > 50 && stopped > 50, 'both endings are well tried')
})

tap.test('any value under any name', async t => {
  const names = fc.constantFrom(
    'max', 'timeWindow', 'algorithm', 'policies', 'always', 'defaultPolicy', 'store', 'redis', 'global', 'policy', 'queue', 'block', 'allowList'
  )
  const anyFields = fc.dictionary(fc.oneof(names, fc.string()), junk, { maxKeys: 1 })
  const { started, stopped } = await fuzz(t, fc.oneof(anyFields, fc.constant({})), fc.oneof(anyFields, junk), 300)
  t.ok(started > 5 && stopped > 50, 'both endings are well tried')
})
