import { createHook } from 'node:async_hooks'
import Fastify from 'fastify'
import limiter from 'fastify-limiter'
import tap from 'tap'
import { byUser, limit, ONE_A_MINUTE, perMinute } from '../helpers/http-app.js'

/** What one request creates between a hook ahead of the limiter and the start of its handler. */
async function resourcesOf (choice) {
  const app = Fastify()
  const created = []
  const watcher = createHook({ init: (id, type) => created.push(type) })
  app.addHook('onRequest', (request, reply, done) => {
    watcher.enable()
    done()
    watcher.disable()
  })
  await app.register(limiter, { global: false })
  app.get('/', limit(choice), (request, reply) => {
    created.push('handler')
    watcher.disable()
    reply.send('ok')
  })
  await app.inject({ url: '/', headers: { user: 'x'.repeat(500) } })
  await app.close()
  return created
}

const FIELDS = {
  plain: {},
  functions: { keyGenerator: byUser, max: () => 5, cost: () => 1, allowList: () => false },
  extras: { allowList: ['10.0.0.0/8'], block: { duration: '1h' }, headers: ['x-ratelimit', 'draft-6', 'draft-12'], hook: 'preHandler' }
}

for (const policy of [...ONE_A_MINUTE, perMinute(1, { algorithm: 'leaky-bucket' }), { algorithm: 'concurrency', max: 1, queue: { max: 1 } }]) {
  tap.test(`${policy.algorithm} admits without a promise or a timer`, async t => {
    for (const [name, fields] of Object.entries(FIELDS)) t.same(await resourcesOf({ ...policy, ...fields }), ['handler'], name)
  })
}

tap.test('so do several policies, a queue, countWhen and a dry run', async t => {
  t.same(await resourcesOf([{ queue: { max: 1 } }, { countWhen: () => true }, { dryRun: true, max: 0 }]), ['handler'])
})

tap.test('an async option does show', async t => {
  t.ok((await resourcesOf({ keyGenerator: async () => 'key' })).includes('PROMISE'))
})
