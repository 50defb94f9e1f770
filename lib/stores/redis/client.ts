// The one place that knows how ioredis (and its fork iovalkey) and node-redis differ.
import type { Cluster, Redis } from 'ioredis'
import type { RedisClientType } from 'redis'
import type { RedisClient } from '../../../types/store.ts'
import { attempt, ignore } from '../../maybe-async.ts'
import type { Cancel } from '../../timer.ts'
import { misconfigured } from '../store-errors.ts'

export interface ScriptCall {
  readonly command: 'eval' | 'evalsha'
  readonly script: string
  readonly keys: string[]
  readonly args: string[]
}

export type Reply = unknown[]

export interface Adapter {
  readonly isCluster: boolean
  /** It was given a `keyPrefix` that it does not apply. */
  readonly ignoresKeyPrefix?: boolean
  /** Whether a command would be sent now. We never let the client queue one, which would keep it from closing. */
  isReady (): boolean
  /** Whether it is trying to connect. This starts a client with `lazyConnect`. */
  isConnecting (): boolean
  /** The address of the master that serves a hash slot, or '' if that is not known. */
  masterOf (hashSlot: number): string
  send (call: ScriptCall): Promise<Reply>
  /** Sends calls for one master in one write. */
  sendTogether (calls: ScriptCall[]): Array<Promise<Reply>>
  /** Listens on a second connection until the returned function is called. */
  subscribe (channel: string, subscriber: Subscriber): Cancel
}

export interface Subscriber {
  message (text: string): void
  /** Called each time that it begins to listen. */
  listening (): void
  refused (error: unknown): void
}

type NodeRedisScript = (script: string, options: { keys: string[], arguments: string[] }) => Promise<Reply>

/** What we use of its four kinds of client. A pool has neither `isReady` nor `duplicate`. */
interface NodeRedis extends Record<'eval' | 'evalSha', NodeRedisScript> {
  slots?: Array<{ master: { address: string } } | undefined>
  /** A Cluster accepts a `keyPrefix` among its nodes' `defaults`, and never applies it. */
  _options?: { defaults?: { keyPrefix?: unknown } }
  isOpen: boolean
  isReady?: boolean
  duplicate? (): RedisClientType
}

const CONNECTING = ['connecting', 'connect', 'reconnecting']

/** In legacy mode node-redis 4 has the names of ioredis, and later versions have no events. */
export function adapt (client: RedisClient): Adapter {
  if ('evalsha' in client) return 'status' in client ? fromIoredis(client as Redis) : fromUnusableClient(client)
  return 'on' in client ? fromNodeRedis(client as unknown as NodeRedis) : fromUnusableClient(client)
}

function fromIoredis (client: Redis | Cluster): Adapter {
  const cluster = client.isCluster ? client as Cluster : undefined
  // Some versions pick an automatic pipeline's node by the script instead of its keys.
  const needsOwnPipeline = cluster?.options.enableAutoPipelining

  function send ({ command, script, keys, args }: ScriptCall): Promise<Reply> {
    // ioredis flattens a list of words, though its types do not say so.
    const words = keys.concat(args) as never
    if (!needsOwnPipeline) return client[command](script, keys.length, words) as Promise<Reply>
    // One for each command, since a pipeline follows a redirection only if all its commands got it.
    return client.pipeline()[command](script, keys.length, words).exec().then(results => {
      const [[error, reply]] = results!
      return error === null ? reply as Reply : Promise.reject(error)
    })
  }

  return {
    isCluster: client.isCluster,
    isReady: () => client.status === 'ready',
    masterOf: hashSlot => cluster?.slots[hashSlot]?.[0] ?? '',
    send,

    // A pipeline would make one write too, but leaves more for the garbage collector.
    sendTogether (calls) {
      const sockets = (cluster?.nodes('master') ?? [client as Redis]).map(({ stream }) => stream)
      for (const socket of sockets) socket?.cork()
      try {
        return calls.map(send)
      } finally {
        for (const socket of sockets) socket?.uncork()
      }
    },

    isConnecting () {
      if (client.status === 'wait') client.connect().catch(ignore)
      return CONNECTING.includes(client.status)
    },

    subscribe (channel, { message, listening, refused }) {
      const overrides = { lazyConnect: false, enableOfflineQueue: true }
      const subscriber = cluster?.duplicate([], overrides) ?? (client as Redis).duplicate(overrides)
      subscriber.on('error', ignore)
      subscriber.on('message', (_channel: string, text: string) => message(text))
      subscriber.on('ready', () => { subscriber.subscribe(channel).then(listening, refused) })
      return () => subscriber.disconnect()
    }
  }
}

function fromNodeRedis (client: NodeRedis): Adapter {
  const send = ({ command, script, keys, args }: ScriptCall) =>
    client[command === 'eval' ? 'eval' : 'evalSha'](script, { keys, arguments: args })

  return {
    isCluster: 'masters' in client,
    ignoresKeyPrefix: Boolean(client._options?.defaults?.keyPrefix),
    // A Sentinel client needs commands to make it look for a new master.
    isReady: () => 'getMasterNode' in client || client.isReady !== false,
    isConnecting: () => client.isOpen,
    masterOf: hashSlot => client.slots?.[hashSlot]?.master.address ?? '',
    send,
    // node-redis already puts all commands of a turn in one write.
    sendTogether: calls => calls.map(send),

    subscribe (channel, { message, listening, refused }) {
      const subscriber = client.duplicate?.()
      if (subscriber === undefined) return ignore
      let wanted = true
      // Version 4 calls it `disconnect`.
      const destroy = () => attempt(() => (subscriber.destroy ?? subscriber.disconnect).call(subscriber), ignore)
      subscriber.on('error', ignore).connect().then(async () => {
        if (!wanted) return destroy()
        await subscriber.subscribe(channel, message)
        // It subscribes again by itself after it has reconnected.
        subscriber.on('ready', listening)
        listening()
      }).catch(refused)
      return () => {
        wanted = false
        destroy()
      }
    }
  }
}

/** Fails every call with the fix. Of these clients, only ioredis-mock has `defineCommand`. */
function fromUnusableClient (client: object): Adapter {
  const send = () => Promise.reject('defineCommand' in client
    ? misconfigured(
      'the client is a mock of ioredis, whose Lua cannot run our scripts',
      "In tests, leave out redis to count in memory, or write mode: 'off'."
    )
    : misconfigured(
      'the client takes callbacks, as node-redis does in legacy mode',
      'Pass the client that gives promises: the one that legacy() was called on, or one without legacyMode.'
    ))
  // Nothing else of the client can be relied on, so a stand-in takes its place.
  return fromNodeRedis({ eval: send, evalSha: send, isOpen: true })
}
