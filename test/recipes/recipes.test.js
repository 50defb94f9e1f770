import { once } from 'node:events'
import { request } from 'node:http'
import tap from 'tap'
import { fakeTime } from '../helpers/fake-time.js'
import { runRecipe } from '../helpers/recipe.js'
import { until } from '../helpers/redis-server.js'

async function llmRecipe (t) {
  // The bucket must not refill, and the sockets need real timers.
  const now = Date.now()
  t.capture(Date, 'now', () => now)

  async function * complete ({ pieces, then }) {
    for (const tokens of pieces) yield { text: 'word ', tokens }
    if (then === 'fail') throw new Error('the model is down')
    if (then === 'stall') await new Promise(() => {})
  }
  const { app } = await runRecipe(t, 'recipes.md', 'LLM tokens', { complete })
  return {
    app,
    chat: payload => app.inject({ method: 'POST', url: '/chat', payload }),
    used: async () => (await app.limiter.peek('tokens', '127.0.0.1')).used
  }
}

tap.test('an LLM call is charged what its returned stream gave', async t => {
  const { chat, used } = await llmRecipe(t)
  t.equal((await chat({ pieces: [100, 200] })).body, 'word word ')
  t.equal(await used(), 300)
  await chat({ pieces: [5000] })
  t.equal(await used(), 5300, 'also above the estimate')
})

tap.test('an LLM call is charged nothing if the model fails, or its body fails the schema', async t => {
  const { chat, used } = await llmRecipe(t)
  t.equal((await chat({ pieces: [], then: 'fail' })).statusCode, 500)
  t.equal((await chat(['not', 'an', 'object'])).statusCode, 400)
  t.equal(await used(), 0)
})

tap.test('an LLM call that its client leaves is charged what was sent', async t => {
  const { app, used } = await llmRecipe(t)
  const url = await app.listen({ host: '127.0.0.1', port: 0 })
  const call = request(`${url}/chat`, { method: 'POST', headers: { 'content-type': 'application/json' } })
  const [response] = await once(call.end(JSON.stringify({ pieces: [70], then: 'stall' })), 'response')
  t.equal(await used(), 2000)
  response.destroy()
  await until(async () => await used() !== 2000)
  t.equal(await used(), 70)
})

tap.test('a stream through reply.raw has the rate limit headers', async t => {
  const { app } = await runRecipe(t, 'recipes.md', 'Streams through reply.raw')
  t.equal((await app.inject('/events')).headers['x-ratelimit-remaining'], '99')
})

tap.test('outgoing calls keep their pace, and pause after a 429', async t => {
  const time = fakeTime(t)
  const calledAt = []
  const fetch = async () => new Response(null, { status: calledAt.push(time.elapsed()) === 1 ? 429 : 200 })
  const { callPartner } = await runRecipe(t, 'recipes.md', 'Outgoing calls', { fetch })
  await callPartner('/')
  callPartner('/')
  callPartner('/')
  await time.advance(40_000)
  t.strictSame(calledAt, [0, 30_000, 30_100])
})
