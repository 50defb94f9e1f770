// Each kind of store, as its nodes and as what one process gives to the plugin.
import { AsyncResource } from 'node:async_hooks'
import { SqlStore } from '#lib/stores/sql/sql-store.js'
import { createStore, MemoryStore, RedisStore } from '../../../build/index.js'
import { isOnTable } from '../script.js'
import { RedisClient } from './redis-client.js'
import { RedisNode } from './redis-node.js'
import { Table } from './table.js'

/** The nodes of the limiter's store, and then the table of the policies that have a store of their own. */
export function nodesOf (world) {
  const { script } = world
  if (script.store === 'memory') return []
  const masters = (script.store === 'cluster' ? [0, 1] : [0]).map(database => new RedisNode(world, database))
  return [...isOnTable(script) ? [new Table(world)] : masters, ...script.hasOwnStore ? [new Table(world)] : []]
}

export function storesFor (world, host) {
  const { store, hasOwnStore, maxKeys, timeout, fallbackShare } = world.script
  if (store === 'memory') return { store: new MemoryStore({ maxKeys }) }
  const options = { timeout, fallbackShare }
  const ownStore = hasOwnStore ? backendStore(remoteTable(world, host, -1), options) : undefined
  if (store === 'backend') return { store: backendStore(remoteTable(world, host, 0), options), ownStore }
  if (store === 'sql') return { store: sqlStore(world, host, options), ownStore }
  return { store: new RedisStore({ client: new RedisClient(world, host), ...options }), ownStore }
}

/** A table's methods, as a process calls them over its link. */
function remoteTable ({ nodes }, host, node) {
  const table = nodes.at(node)
  const link = host.links.at(node)
  const remote = method => (...args) => link.call(async () => table[method](...args))
  const update = (keys, change) => {
    // `change` is the process's own code, and reads that process's clock.
    const changeInHost = AsyncResource.bind(change)
    return link.call(async () => {
      if (table.hasClientIn(keys)) await link.lockReleased()
      if (host.isDead) throw new Error('A dead process computes no change')
      return table.update(keys, changeInHost)
    })
  }
  return { update, ...Object.fromEntries(['read', 'keys', 'keysAfter', 'deleteExpired'].map(method => [method, remote(method)])) }
}

const backendStore = ({ update, keys }, options) => createStore({ update, keys }, options)

/** As PostgreSQL's driver does, it reports each answer, and pings the server while a call waits. */
function sqlStore (world, host, options) {
  const { script, reached } = world
  const [link] = host.links
  const mayLock = script.faults.some(({ step }) => step === 'busy')
  const { update, read, keysAfter, deleteExpired } = remoteTable(world, host, 0)

  return new SqlStore(options, (_table, timeoutMs, onBusy) => {
    const reporting = method => async (...args) => {
      const ping = setInterval(() => mayLock && link.call(() => {}).then(onBusy, () => {}), timeoutMs / 5)
      const answer = await method(...args).finally(() => clearInterval(ping))
      onBusy()
      return answer
    }
    return {
      ...script.batchLimits,
      update: reporting((keys, change) => {
        if (new Set(keys.map(key => /{.*}/.exec(key)?.[0])).size > 1) reached('sql transaction with several clients')
        return update(keys, change)
      }),
      read: reporting(read),
      keysAfter: reporting(keysAfter),
      deleteExpired: reporting(deleteExpired),
      close () {}
    }
  })
}
