import tap from 'tap'
import { fakeTime } from '../helpers/fake-time.js'
import { runRecipe } from '../helpers/recipe.js'

tap.test('an LLM call is charged what it used, and nothing if it fails', async t => {
  fakeTime(t)
  const complete = async ({ tokens }) => tokens ? { text: 'hello', tokens } : Promise.reject(new Error('the model is down'))
  const { app } = await runRecipe(t, 'recipes.md', 'LLM tokens', { complete })
  for (const [tokens, statusCode] of [[300, 200], [0, 500]]) {
    t.equal((await app.inject({ method: 'POST', url: '/chat', payload: { tokens } })).statusCode, statusCode)
    t.equal((await app.limiter.peek('tokens', '127.0.0.1')).used, 300)
  }
})

tap.test('a stream through reply.raw has the rate limit headers', async t => {
  const { app } = await runRecipe(t, 'recipes.md', 'Streams through reply.raw')
  t.equal((await app.inject('/events')).headers['x-ratelimit-remaining'], '99')
})

const RETRY_AFTERS = {
  seconds: [() => '30', 30_000],
  'a date': [() => new Date(Date.now() + 20_000).toUTCString(), 20_000],
  'a date that has passed': [() => new Date(Date.now() - 20_000).toUTCString(), 1000],
  nonsense: [() => 'soon', 1000],
  missing: [() => undefined, 1000]
}

for (const [name, [valueOf, pauseMs]] of Object.entries(RETRY_AFTERS)) {
  tap.test(`outgoing calls pause for a Retry-After that is ${name}`, async t => {
    const time = fakeTime(t)
    const calledAt = []
    const fetch = async () => calledAt.push(time.elapsed()) > 1
      ? new Response()
      : new Response(null, { status: 429, headers: valueOf() && { 'retry-after': valueOf() } })
    const { callPartner } = await runRecipe(t, 'recipes.md', 'Outgoing calls', { fetch })
    await callPartner('/')
    callPartner('/')
    await time.advance(40_000)
    t.strictSame(calledAt, [0, pauseMs])
  })
}
