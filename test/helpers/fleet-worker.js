// One process of a fleet, run by fleet.js.
import { EventEmitter, once } from 'node:events'
import Fastify from 'fastify'
import plugin, { RedisStore } from 'fastify-limiter'
import { Cluster, Redis } from 'ioredis'

const signals = new EventEmitter().setMaxListeners(0)
const held = []
let app, client

const commands = {
  /** Replaces the app. `/<policy>` answers at once, and `/<policy>/held` on `finishHandlers`. Gives its address. */
  async serve ({ url, nodes, prefix, timeout, fallbackShare, policies }) {
    await app?.close()
    client?.disconnect()
    client = nodes === undefined ? new Redis(url) : new Cluster(nodes)
    // Its server may be stopped before this process is.
    await client.on('error', () => {}).ping()
    app = Fastify({ forceCloseConnections: true })
    await app.register(plugin, { policies, keyGenerator: () => 'all', store: new RedisStore({ client, prefix, timeout, fallbackShare }) })
    for (const name of Object.keys(policies)) {
      app.get(`/${name}`, { config: { rateLimit: name } }, async () => 'ok')
      app.get(`/${name}/held`, { config: { rateLimit: name } }, () => once(signals, 'finish'))
    }
    return app.listen({ host: '127.0.0.1', port: 0 })
  },

  async acquire (policy, key) {
    const { release, ...result } = await app.limiter.acquire(policy, key)
    if (result.allowed) held.push(release)
    return { ...result, at: Date.now() }
  },

  release: () => Promise.all(held.splice(0).map(release => release())),
  finishHandlers: () => signals.emit('finish'),
  stats: () => app.limiter.stats()
}

process.on('message', async ({ id, name, args }) => process.send({ id, result: await commands[name](...args) }))
process.on('disconnect', () => process.exit())
