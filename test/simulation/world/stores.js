// The four kinds of store, each as its nodes and as what one process gives to the plugin.
import { createStore, MemoryStore, RedisStore } from '../../../build/index.js'
import { RedisClient } from './redis-client.js'
import { RedisNode } from './redis-node.js'

/** The database behind `createStore`. */
class Table {
  #rows = new Map()

  update (keys, change, now) {
    for (const { key, value, expiresAt } of change(keys.map(key => this.#read(key, now)), now)) {
      if (value === null) this.#rows.delete(key)
      else this.#rows.set(key, { value, expiresAt })
    }
  }

  keys (prefix) {
    return [...this.#rows.keys()].filter(key => key.startsWith(prefix))
  }

  loseData () {
    this.#rows.clear()
  }

  #read (key, now) {
    const row = this.#rows.get(key)
    return row?.expiresAt >= now ? row.value : undefined
  }
}

export function nodesOf (world) {
  const { store } = world.script
  if (store === 'memory') return []
  if (store === 'backend') return [new Table()]
  return (store === 'cluster' ? [0, 1] : [0]).map(database => new RedisNode(world, database))
}

export function storeFor (world, host) {
  const { store, maxKeys, timeout, fallbackShare } = world.script
  if (store === 'memory') return new MemoryStore({ maxKeys })
  if (store !== 'backend') return new RedisStore({ client: new RedisClient(world, host), timeout, fallbackShare })
  const [[table], [link]] = [world.nodes, host.links]
  return createStore({
    update: (keys, change) => link.call(async () => table.update(keys, change, world.storeTime())),
    keys: prefix => link.call(async () => table.keys(prefix))
  }, { timeout, fallbackShare })
}
