import { once } from 'node:events'
import { setTimeout as sleep } from 'node:timers/promises'
import { Redis } from 'ioredis'
import { importEntry } from './release.js'

/** A backend whose update takes `updateMs`, half on the way there and half on the way back. */
function slowBackend (updateMs) {
  const values = new Map()
  return {
    async update (keys, change) {
      await sleep(updateMs / 2)
      for (const { key, value } of change(keys.map(key => values.get(key)))) values.set(key, value)
      await sleep(updateMs / 2)
    }
  }
}

/** A limiter in which a stall shows as slowness or a refusal, never as the speed of the fallback. */
export async function limiterOn ({ release, redisUrl, updateMs, maxKeys }, options) {
  const { createLimiter, createStore, MemoryStore, RedisStore } = await importEntry(release)
  if (!redisUrl && !updateMs) return createLimiter({ ...options, store: new MemoryStore({ maxKeys }) })
  const timeout = '30 seconds'
  const client = redisUrl && new Redis(redisUrl)
  if (client) await once(client, 'ready')
  const store = client ? new RedisStore({ client, timeout }) : createStore(slowBackend(updateMs), { timeout })
  return createLimiter({ ...options, store, onStoreError: 'reject' })
}
