// Plays the LLM on loopback, so that the example needs no provider.
import { Readable } from 'node:stream'
import { setTimeout as sleep } from 'node:timers/promises'
import Fastify from 'fastify'
import { tokensIn } from './upstream.js'

const ANSWER = 'You pay only for the words that reach you'.split(' ')

async function * answer ({ prompt, maxTokens }) {
  const words = ANSWER.slice(0, maxTokens)
  for (const word of words) yield await sleep(50, `data: ${JSON.stringify({ text: `${word} ` })}\n\n`)
  yield `data: ${JSON.stringify({ totalTokens: tokensIn(prompt) + words.length })}\n\n`
}

/** Gives its URL. It ends with the process. */
export function startStandIn () {
  const app = Fastify()
  app.server.unref().on('connection', socket => socket.unref())
  app.post('/', async ({ body }, reply) => body.prompt === 'busy'
    ? reply.code(429).header('retry-after', 10).send()
    : reply.type('text/event-stream').send(Readable.from(answer(body))))
  return app.listen({ host: '127.0.0.1', port: 0 })
}
