import { headersOf } from '#lib/http/internals/fastify.js'
import Fastify from 'fastify'
import tap from 'tap'

tap.test("what is written is among the reply's headers, and the search for them leaves nothing", async t => {
  const app = Fastify()
  t.teardown(() => app.close())
  app.get('/', async (request, reply) => {
    headersOf(reply)['retry-after'] = 5
    return reply.getHeaders()
  })
  t.strictSame((await app.inject('/')).json(), { 'retry-after': 5 })
})

tap.test('a reply that keeps its headers in another way gets them all the same', async t => {
  const headers = new Map()
  const reply = { header: (name, value) => headers.set(name, value), removeHeader: name => headers.delete(name) }
  headersOf(reply)['retry-after'] = 5
  t.strictSame([...headers], [['retry-after', 5]])
})
