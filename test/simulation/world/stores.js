// Each kind of store, as its nodes and as what one process gives to the plugin.
import { AsyncResource } from 'node:async_hooks'
import { createStore, MemoryStore, RedisStore } from '../../../build/index.js'
import { isOnTable } from '../script.js'
import { RedisClient } from './redis-client.js'
import { RedisNode } from './redis-node.js'
import { Table } from './table.js'

export function nodesOf (world) {
  if (world.script.store === 'memory') return []
  if (isOnTable(world.script)) return [new Table(world.storeTime)]
  return (world.script.store === 'cluster' ? [0, 1] : [0]).map(database => new RedisNode(world, database))
}

export async function storeFor (world, host) {
  const { store, maxKeys, timeout, fallbackShare, batchLimits } = world.script
  const options = { timeout, fallbackShare }
  if (store === 'memory') return new MemoryStore({ maxKeys })
  if (!isOnTable(world.script)) return new RedisStore({ client: new RedisClient(world, host), ...options })

  const remote = method => (...args) => host.links[0].call(async () => world.nodes[0][method](...args))
  // `change` is the process's own code, and reads that process's clock.
  const updateTable = (keys, change) => remote('update')(keys, AsyncResource.bind(change))
  if (store === 'backend') return createStore({ update: updateTable, keys: remote('keys') }, options)
  // Loaded only here, so that `--off sql` runs on a build without it.
  const { SqlStore } = await world.loop.holdFor(import('#lib/stores/sql/sql-store.js'))
  const update = (keys, change) => {
    if (new Set(keys.map(key => /{.*}/.exec(key)[0])).size > 1) world.reached('sql transaction with several clients')
    return updateTable(keys, change)
  }
  const [read, keysAfter, deleteExpired] = ['read', 'keysAfter', 'deleteExpired'].map(remote)
  return new SqlStore(options, () => ({ limits: batchLimits, update, read, keysAfter, deleteExpired, close () {} }))
}
