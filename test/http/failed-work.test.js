// What a lease is told as it returns, which is what an adaptive limit learns from.
import { releaseAfterWork } from '#lib/http/internals/handler-end.js'
import limiter from 'fastify-limiter'
import tap from 'tap'
import { bareApp, ok, perMinute } from '../helpers/http-app.js'
import { deferred } from '../helpers/http-sockets.js'

const notFound = () => Object.assign(new Error('No such user'), { statusCode: 404 })

for (const [what, failed, route] of [
  ['a 200', false, { handler: ok }],
  ["a handler's own 404", false, { handler: (request, reply) => reply.code(404).send() }],
  ["a hook's reply in place of the handler", true, { preHandler: (request, reply) => { reply.send('cached') }, handler: ok }],
  ['a 503', true, { handler: (request, reply) => reply.code(503).send() }],
  ['a throw', true, { handler () { throw notFound() } }],
  ['a rejection', true, { handler: () => Promise.reject(notFound()) }],
  ['an error from a callback', true, { handler (request, reply) { setImmediate(() => reply.send(notFound())) } }],
  ['an error that is hidden', true, { errorHandler: (_error, request, reply) => reply.code(200).send(), handler: () => Promise.reject(notFound()) }],
  ["a hook's error", true, { preHandler: () => Promise.reject(notFound()), handler: ok }]
]) {
  tap.test(`${what} ${failed ? 'is' : 'is not'} a failure`, async t => {
    const app = bareApp(t)
    const returned = deferred()
    const lease = { decision: { claim: { dryRun: false } }, release: returned.resolve }
    app.addHook('onRequest', async (request, reply) => releaseAfterWork(request, reply, lease))
    app.route({ method: 'GET', url: '/', ...route })
    await app.inject('/')
    t.equal(await returned.promise, failed)
  })
}

tap.test('a request that fails in the gate after its admission gives back all that it took', async t => {
  const app = bareApp(t)
  app.addHook('onRequest', async (request, reply) => { reply.header = () => { throw new Error('no headers') } })
  app.setErrorHandler((error, request, reply) => { reply.raw.writeHead(500).end(error.message) })
  const policies = { rate: perMinute(5), slots: { algorithm: 'concurrency', max: 5 } }
  await app.register(limiter, { policies, always: ['rate', 'slots'], headers: 'draft-11' })
  app.get('/', ok)
  t.equal((await app.inject('/')).body, 'no headers')
  for (const name in policies) t.match([app.limiter.stats()[name].allowed, await app.limiter.peek(name, '127.0.0.1')], [1, { remaining: 5 }], name)
})
