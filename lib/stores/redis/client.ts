// The one place that knows how ioredis (and its fork iovalkey) and node-redis differ.
import type { RedisClient } from '../../../types/store.ts'
import { attempt, ignore } from '../../maybe-async.ts'

type ScriptCommand = 'eval' | 'evalsha'

export interface Connection {
  readonly cluster: boolean
  /** False while the client would only queue the command, which would also keep it from quitting. */
  reachable (): boolean
  call (command: ScriptCommand, script: string, keys: string[], args: string[]): Promise<unknown[]>
  /** Listens on a second connection until the returned function is called. `onListening` runs each time it begins to. */
  subscribe (channel: string, onMessage: (message: string) => void, onListening: () => void): () => void
}

type ScriptCommands<Result> = Record<ScriptCommand, (script: string, keyCount: number, keysAndArgs: string[]) => Result>

interface Ioredis extends ScriptCommands<Promise<unknown[]>> {
  isCluster: boolean
  status: string
  options: { enableAutoPipelining?: boolean }
  pipeline (): ScriptCommands<{ exec (): Promise<[[Error | null, unknown[]]]> }>
  duplicate (...overrides: object[]): Ioredis
  subscribe (channel: string): Promise<unknown>
  on (event: string, listener: (channel: string, message: string) => void): unknown
  disconnect (): void
}

interface NodeRedis extends Record<'eval' | 'evalSha', (script: string, options: { keys: string[], arguments: string[] }) => Promise<unknown[]>> {
  masters?: unknown
  isReady?: boolean
  /** A pool has none. */
  duplicate? (): NodeRedis
  connect (): Promise<unknown>
  subscribe (channel: string, listener: (message: string) => void): Promise<unknown>
  on (event: string, listener: () => void): unknown
  destroy? (): unknown
  /** Version 4's name for `destroy`. */
  disconnect (): unknown
}

export function connectionOf (client: RedisClient): Connection {
  return 'evalsha' in client ? fromIoredis(client as unknown as Ioredis) : fromNodeRedis(client as unknown as NodeRedis)
}

/** A client's first connection is worth waiting for, and no later one. */
function reachableWhen (isReady: () => boolean, isConnecting: () => boolean): () => boolean {
  let first = !isReady()
  return () => {
    const ready = isReady()
    first &&= !ready && isConnecting()
    return ready || first
  }
}

function fromIoredis (client: Ioredis): Connection {
  return {
    cluster: client.isCluster,

    reachable: reachableWhen(() => client.status === 'ready', () => ['wait', 'connecting', 'connect'].includes(client.status)),

    call (command, script, keys, args) {
      const keysAndArgs = keys.concat(args)
      if (!client.isCluster || !client.options.enableAutoPipelining) return client[command](script, keys.length, keysAndArgs)
      // Some versions pick an automatic pipeline's node by the script instead of its keys.
      return client.pipeline()[command](script, keys.length, keysAndArgs).exec()
        .then(([[error, reply]]) => error === null ? reply : Promise.reject(error))
    },

    subscribe (channel, onMessage, onListening) {
      const overrides = { lazyConnect: false, enableOfflineQueue: true }
      const subscriber = client.isCluster ? client.duplicate([], overrides) : client.duplicate(overrides)
      subscriber.on('error', ignore)
      subscriber.on('message', (_channel, message) => onMessage(message))
      subscriber.on('ready', () => { subscriber.subscribe(channel).then(onListening, ignore) })
      return () => subscriber.disconnect()
    }
  }
}

function fromNodeRedis (client: NodeRedis): Connection {
  return {
    cluster: 'masters' in client,

    // A Sentinel client needs commands to make it look for a new master. A pool has no `isReady`.
    reachable: 'getMasterNode' in client ? () => true : reachableWhen(() => client.isReady !== false, () => true),

    call: (command, script, keys, args) => client[command === 'eval' ? 'eval' : 'evalSha'](script, { keys, arguments: args }),

    subscribe (channel, onMessage, onListening) {
      const subscriber = client.duplicate?.()
      if (subscriber === undefined) return ignore
      let wanted = true
      const destroy = (): void => attempt(() => (subscriber.destroy ?? subscriber.disconnect).call(subscriber), ignore)
      const listen = async (): Promise<void> => {
        await subscriber.subscribe(channel, onMessage)
        // It subscribes again by itself after it has reconnected.
        subscriber.on('ready', onListening)
        onListening()
      }
      subscriber.on('error', ignore)
      subscriber.connect().then(() => wanted ? listen() : destroy()).catch(ignore)
      return () => {
        wanted = false
        destroy()
      }
    }
  }
}
