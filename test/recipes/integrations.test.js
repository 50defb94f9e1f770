import { execFileSync } from 'node:child_process'
import { fastifyTRPCPlugin } from '@trpc/server/adapters/fastify'
import Fastify from 'fastify'
import { RedisStore } from 'fastify-limiter'
import tap from 'tap'
import { limit, limitedApp, ok } from '../helpers/http-app.js'
import { ROOT } from '../helpers/pages.js'
import { runRecipe } from '../helpers/recipe.js'
import { clientFor, OUTAGE_TIMEOUT_MS, serverFor } from '../helpers/redis-apps.js'

const recipe = (t, heading) => runRecipe(t, 'integrations.md', heading)

tap.test('the OpenAPI document has the 429 for limited routes only, with the headers that are sent', async t => {
  const { app } = await recipe(t, 'OpenAPI')
  await app.get('/items', ok).get('/health', limit(false), ok).ready()
  const { paths } = app.swagger()
  t.strictSame([paths['/items'], paths['/health']].map(({ get }) => Object.keys(get.responses)), [['200', '429'], ['200']])
  await app.limiter.charge('default', '127.0.0.1', 100)
  t.hasProps((await app.inject('/items')).headers, Object.keys(paths['/items'].get.responses[429].headers))
})

tap.test('each GraphQL operation is charged its fields, also in a batch', async t => {
  const { app } = await recipe(t, 'GraphQL')
  const post = payload => app.inject({ method: 'POST', url: '/graphql', payload })
  const two = { query: '{ a: name, b: name }' }
  t.match((await post(two)).json(), { data: { b: null } })
  t.match((await post([two, two])).json(), [{ data: { a: null } }, { errors: [{ message: 'Rate limit exceeded' }] }])
  const refused = await post(two)
  t.equal(refused.statusCode, 429)
  t.ok(refused.json().errors[0].extensions.retryAfterMs > 0)
})

tap.test('each tRPC call in a batch is counted', async t => {
  const { app, router } = await recipe(t, 'tRPC')
  await app.register(fastifyTRPCPlugin, { prefix: '/trpc', trpcOptions: { router, createContext: ({ req }) => ({ ip: req.ip }) } })
  const results = (await app.inject('/trpc/search,search,search?batch=1')).json()
  t.strictSame(results.map(({ result, error }) => result?.data ?? error.data.httpStatus), ['found', 'found', 429])
})

tap.test("a NestJS route is limited, on the adapter's own copy of Fastify", async t => {
  const { nest } = await recipe(t, 'NestJS')
  t.teardown(() => nest.close())
  t.match(await nest.inject({ url: '/report' }), { statusCode: 200, headers: { 'x-ratelimit-remaining': '0' } })
  const refused = await nest.inject({ url: '/report' })
  t.match(refused, { statusCode: 429, headers: { 'retry-after': /^\d+$/ } })
  t.match(refused.json().message, /Rate limit exceeded/)
})

tap.test("a proxy's clients see our headers, and not the upstream's", async t => {
  const upstream = Fastify()
  upstream.get('/', (_request, reply) => reply.headers({ 'X-RateLimit-Limit': 7, RateLimit: '"theirs";r=1', 'retry-after': 3 }).send('ok'))
  process.env.UPSTREAM_URL = await upstream.listen({ host: '127.0.0.1', port: 0 })
  t.teardown(() => upstream.close())
  const { app } = await recipe(t, '@fastify/http-proxy')
  const { body, headers } = await app.inject('/')
  t.strictSame([body, headers['x-ratelimit-limit'], headers.ratelimit, headers['retry-after']], ['ok', '100', undefined, '3'])
})

tap.test('after a freeze, the first request counts on and follows an override that was set meanwhile', async t => {
  const server = await serverFor(t)
  process.env.REDIS_URL = server.url
  const store = new RedisStore({ client: clientFor(t, server), timeout: OUTAGE_TIMEOUT_MS })
  const app = await limitedApp(t, { store, overrides: true, max: 100 })
  app.get('/', ok)
  t.match(await app.inject('/'), { statusCode: 200 })

  // This process is frozen for as long as the other runs.
  execFileSync(process.execPath, ['--input-type=module', '--eval', `
    import { createLimiter, RedisStore } from 'fastify-limiter'
    import { Redis } from 'ioredis'
    const store = new RedisStore({ client: new Redis(process.env.REDIS_URL), timeout: '30 seconds' })
    await createLimiter({ store, overrides: true, policies: { default: { max: 1, timeWindow: '1m' } } }).override('default', { max: 7 })
    setTimeout(process.exit, 1500)`], { cwd: ROOT })

  t.match(await app.inject('/'), { headers: { 'x-ratelimit-limit': '7', 'x-ratelimit-remaining': '5' } })
  t.equal(app.limiter.stats().default.storeErrors, 0)
})
