import { createLimiter, createStore, MemoryStore, RedisStore } from 'fastify-limiter'
import { Redis } from 'ioredis'
import tap from 'tap'
import { startError } from './start.js'

const api = { max: 10, timeWindow: '1 minute' }
const client = new Redis({ lazyConnect: true })

function assertSays (t, error, [found, fix], code = 'INVALID_OPTION') {
  t.match({ code: error?.code, message: error?.message }, { code: `FST_LIMITER_${code}`, message: `fastify-limiter: ${found}` }, found)
  t.match(error?.message, fix)
}

tap.test('a wrong option stops start-up with its path, its value and the fix', async t => {
  for (const [options, ...words] of [
    [{ max: '1,000' }, "options.max is '1,000'", 'a whole number'],
    [{ max: -1 }, 'options.max is -1', 'a whole number, 0 or more, or a function'],
    [{ max: 2.5 }, 'options.max is 2.5', 'a whole number'],
    [{ max: NaN, global: false }, 'options.max is NaN', 'a whole number'],
    [{ max: null }, 'options.max is null', 'a whole number'],
    [{ timeWindow: '60' }, "options.timeWindow is '60'", "Add the unit, as in '60 seconds'."],
    [{ timeWindow: 'minute' }, "options.timeWindow is 'minute'", "'1 minute'"],
    [{ timeWindow: '1 month' }, "options.timeWindow is '1 month'", "'calendar-window'"],
    [{ timeWindow: '1M' }, "options.timeWindow is '1M'", /'1 min'.*period 'month'/],
    [{ block: { duration: ' 6 M' } }, "options.block.duration is ' 6 M'", /'6 min'.*period 'month'/],
    [{ global: 'no' }, "options.global is 'no'", 'true or false'],
    [{ mode: 'on' }, "options.mode is 'on'", "one of 'enforce', 'dry-run', 'off'"],
    [{ mode: 'off', max: -1 }, 'options.max is -1', 'a whole number'],
    [{ clientIp: true }, 'options.clientIp is true', "a header's name, such as 'cf-connecting-ip', or a function"],
    [{ clientIp: '10.0.0.1' }, "options.clientIp is '10.0.0.1'", "a header's name"],
    [{ queue: { max: 5, weight: 2 } }, 'options.queue.weight is', 'Add queue.fairBy.'],
    [{ keyGenerator: () => 'all', queue: { max: '0', fairBy: String } }, 'options.queue.max is 0', 'Raise it, or remove fairBy.'],
    [{ keyGenerator: 'ip' }, "options.keyGenerator is 'ip'", 'a function'],
    [{ allowList: '127.0.0.1' }, "options.allowList is '127.0.0.1'", 'a list'],
    [{ allowList: ['a', 'b', 'c', 'd', 'e', undefined] }, 'options.allowList[5] is missing', 'an address, a range or a key'],
    [{ allowList: ['10.0.0.0/33'] }, "options.allowList[0] is '10.0.0.0/33'", "'10.0.0.0/8'"],
    [{ queue: 5 }, 'options.queue is 5', 'an object with max'],
    [{ block: { after: 3 } }, 'options.block.duration is missing', 'text with one unit'],
    [{ block: { duration: '1h', maxDuration: '1m' } }, "options.block.maxDuration is '1m'", 'not be shorter'],
    [{ segments: 6 }, 'options.segments is 6', "set algorithm to 'sliding-window'"],
    [{ store: client }, 'options.store is', 'new RedisStore()'],
    [{ store: 'memory', redis: client }, "options.store is 'memory'", 'Remove one.'],
    [{ global: false, dryRun: true }, 'options.dryRun is true', 'with global: false'],
    [{ policies: { api }, cost: 2 }, 'options.cost is 2', 'Move it into a policy.'],
    [{ policies: [api] }, 'options.policies is [', 'an object of policies by name'],
    [{ policies: new Map([['api', api]]) }, 'options.policies is Map', 'an object of policies by name'],
    [{ policies: { api: { max: 1 } } }, 'options.policies.api.timeWindow is missing', "'1 minute'"],
    [{ policies: { 'v1.api': { ...api, cost: -1 } } }, "options.policies['v1.api'].cost is -1", '0 or more'],
    [{ policies: { api: { ...api, mode: 'off' } } }, "options.policies.api.mode is 'off'", 'Move it to the top level'],
    [{ policies: { api: { ...api, store: client } } }, 'options.policies.api.store is', 'new RedisStore()'],
    [
      { policies: { api: { ...api, algorithm: 'leaky-bucket', queue: { max: 1 } } } },
      'options.policies.api.queue is { max: 1 }',
      "'leaky-bucket' takes no queue"
    ],
    [{ policies: { api: { algorithm: 'concurrency', max: 1, countWhen: Boolean } } }, 'options.policies.api.countWhen is', "'concurrency' takes no countWhen"],
    [{ policies: { 'my api': api } }, "a name in options.policies is 'my api'", 'letters, digits'],
    [{ policies: { api, API: api } }, "options.policies has both 'api' and 'API'", 'Rename one.'],
    [{ policies: { reset: api } }, 'options.policies.reset would hide', "'reset-limit'"],
    [{ policies: { default: api }, max: 5 }, "options.policies has a 'default'", 'set defaultPolicy'],
    [{ always: [] }, 'options.always is []', 'or false']
  ]) assertSays(t, await startError(options), words)
})

tap.test("an error in a route's config names its method and URL", async t => {
  for (const [rateLimit, found, fix, code] of [
    [true, ' is true', "a policy's name"],
    [new Set(['api']), ' is Set', 'in a list'],
    [[['api']], "[0] is [ 'api' ]", 'an inline policy'],
    [['api', false], '[1] is false', "a policy's name"],
    [['api', { max: '' }], "[1].max is ''", 'a whole number'],
    [{ clientIp: 'x-real-ip' }, ".clientIp is 'x-real-ip'", 'Move it to the top level'],
    [{ policy: 'api', cost: 0.5 }, '.cost is 0.5', 'a whole number'],
    [{ policy: 'api', max: 2 }, '.max is not an option (it is set to 2)', 'policy, cost'],
    [{ algorithm: 'calendar-window' }, '.period is missing', "'month'"],
    [{ algorithm: 'calendar-window', period: 'day', timeZone: 'Paris' }, ".timeZone is 'Paris'", "'Europe/Paris'"],
    ['API', " is 'API'", "Did you mean 'api'?", 'UNKNOWN_POLICY'],
    [{ policy: 'search' }, ".policy is 'search'", 'The policies are: api.', 'UNKNOWN_POLICY'],
    ['constructor', " is 'constructor'", 'The policies are: api.', 'UNKNOWN_POLICY']
  ]) assertSays(t, await startError({ policies: { api } }, rateLimit), [`POST /items: config.rateLimit${found}`, fix], code)
})

tap.test('a typo gets the nearest name', async t => {
  for (const [options, meant] of [
    [{ timewindow: 1000 }, 'timeWindow'],
    [{ time_window: 1000 }, 'timeWindow'],
    [{ window: 1000 }, 'timeWindow'],
    [{ keyGenrator: Boolean }, 'keyGenerator'],
    [{ queue: { max: 1, maxwait: 5 } }, 'maxWait'],
    [{ hook: 'prehandler' }, 'preHandler'],
    [{ algorithm: 'TokenBucket' }, 'token-bucket'],
    [{ algorithm: 'sliding_window' }, 'sliding-window'],
    [{ algorithm: 'calendar-window', period: 'monthly' }, 'month'],
    [{ store: 'Redis' }, 'redis'],
    [{ clientIP: 'x-real-ip' }, 'clientIp'],
    [{ mode: 'dryRun' }, 'dry-run'],
    [{ policies: { search: api }, defaultPolicy: 'serach' }, 'search']
  ]) t.match((await startError(options))?.message, `Did you mean '${meant}'?`, meant)

  t.match((await startError({ foo: 1 })).message, /options\.foo is not an option .* The options are: .*timeWindow/, 'a name near none gets the list')
})

tap.test('createLimiter and the stores check their options too', async t => {
  const thrownBy = make => {
    try { make() } catch (error) { return error }
  }
  for (const [make, ...words] of [
    [() => createLimiter(), 'options is missing', 'an object'],
    [() => createLimiter({}), 'options.policies is missing', 'policies by name'],
    [() => createLimiter({ policies: { api }, store: 'redis' }), "options.store is 'redis'", 'new RedisStore()'],
    [() => createLimiter({ policies: { api: { ...api, hook: 'preHandler' } } }), "options.policies.api.hook is 'preHandler'", 'app.limiter'],
    [() => createLimiter({ policies: { api: { ...api, store: 'redis' } } }), "options.policies.api.store is 'redis'", 'new RedisStore()'],
    [() => createLimiter({ policies: { api }, clientIp: 'x-real-ip' }), 'options.clientIp is not an option', 'The options are'],
    [() => new MemoryStore({ maxkeys: 5 }), '', "Did you mean 'maxKeys'?"],
    [() => new RedisStore({}), '', /client is missing.*ioredis/],
    [() => new RedisStore({ client, prefix: '{app}' }), '', /prefix is '{app}'.*without braces/],
    [() => createStore({}), '', 'update(keys, change)']
  ]) assertSays(t, thrownBy(make), words)
})

tap.test('an error shows no password, and no value at length', async t => {
  for (const redis of [
    'redis://:hunter2@cache:6379', 'redis://app:x@hunter2@cache', `rediss://app:${'hunter2'.repeat(20)}@cache`, { host: 'cache', password: 'hunter2' }
  ]) {
    const { message } = await startError({ redis })
    t.match(message, 'must be a client')
    t.notMatch(message, 'hunter2')
  }
  t.ok((await startError({ hook: 'x'.repeat(1e6) })).message.length < 300)
})
