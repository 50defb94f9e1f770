// Closes a limiter on each client while requests wait, then the client. Nothing may keep this process alive.
import { setTimeout as sleep } from 'node:timers/promises'
import { createLimiter, RedisStore } from 'fastify-limiter'
import { CLIENTS, closeClient } from './redis-clients.js'

const places = JSON.parse(process.argv[2])
const policies = { slots: { algorithm: 'concurrency', max: 1, queue: { max: 1 } } }

// The listening connection is caught at several stages of being made.
for (const pauseMs of [0, 2, 10, 200]) {
  await Promise.all(Object.values(CLIENTS).flatMap(Object.entries).map(async ([name, connect]) => {
    const client = await connect(places)
    const limiter = createLimiter({ policies, store: new RedisStore({ client, prefix: `${name}:${pauseMs}:`, timeout: '1 hour' }) })
    await limiter.acquire('slots', 'a')
    await new Promise(resolve => limiter.on('queued', resolve).acquire('slots', 'a'))
    if (pauseMs > 0) await sleep(pauseMs)
    await limiter.close()
    await closeClient(client)
  }))
}
console.log('closed')
