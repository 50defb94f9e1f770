import { once } from 'node:events'
import { setTimeout as sleep } from 'node:timers/promises'
import { createStore, RedisStore } from 'fastify-limiter'
import { Redis } from 'ioredis'

export async function redisStore (url, options) {
  const client = new Redis(url)
  await once(client, 'ready')
  return new RedisStore({ client, ...options })
}

/** A backend whose update takes `updateMs`, half on the way there and half on the way back. */
export function slowBackendStore (updateMs, options) {
  const values = new Map()
  return createStore({
    async update (keys, change) {
      await sleep(updateMs / 2)
      for (const { key, value } of change(keys.map(key => values.get(key)))) values.set(key, value)
      await sleep(updateMs / 2)
    }
  }, options)
}

/** Options of `createLimiter` under which a stall shows as slowness or a refusal, never as the speed of the fallback. */
export async function storeWithoutFallback ({ redisUrl, updateMs }) {
  const patient = { timeout: '30 seconds' }
  if (redisUrl) return { store: await redisStore(redisUrl, patient), onStoreError: 'reject' }
  if (updateMs) return { store: slowBackendStore(updateMs, patient), onStoreError: 'reject' }
  return { store: 'memory' }
}
