import { errorMonitor, type EventEmitter } from 'node:events'
import hashSlotOf from 'cluster-key-slot'
import type { RedisClient } from '../../../types/store.ts'
import { ignore } from '../../maybe-async.ts'
import { networkClock, sleep } from '../../network-clock.ts'
import { isMisconfigured, OutageError, withoutKeys, messageOf } from '../store-errors.ts'
import type { Call } from '../store.ts'
import { adapt, type Reply } from './client.ts'
import { diagnosed } from './diagnose.ts'
import { run, type Script } from './lua/sources.js'
import { detectSharding, type Sharding } from './sharding.ts'

const READY_POLL_MS = 2
const HASH_SLOTS = 16_384
/** How many keys `keyForEachMaster` tries: enough that even a master with a few hash slots gets one. */
const KEYS_TRIED = 20_000
/** What looked like one server is checked again this often, since a proxy may gain a shard or take one back. */
const RECHECK_MS = 60_000
/** A check that has taken this long is started again, since the client may have dropped its commands. */
const CHECK_PATIENCE_MS = 1000

interface Server {
  /** The client's last error since it was connected. */
  lastError?: unknown
  /** Nothing is counted while this is unknown, since a batch could go to the wrong shard. */
  sharding: Sharding | undefined
  /** When the latest check began, and that check while it is under way. */
  checkedAt: number
  check?: Promise<void>
}

/** Stores on one client share what is known of its server. */
const servers = new WeakMap<RedisClient, Server>()

/** A user's client, with what has been learnt of its server. */
export class Connection {
  readonly client
  /** Starts every key, after the client's own prefix. */
  readonly prefix
  /** Where quota that comes back is announced. */
  readonly channel
  readonly server
  #wasConnected = false
  #pause: Promise<void> | undefined
  #latestCall: Call | undefined

  constructor (client: RedisClient, prefix: string) {
    this.client = adapt(client)
    this.prefix = prefix
    this.channel = `${prefix}freed`
    const sharding = this.client.isCluster ? 'cluster' : undefined
    this.server = servers.get(client) ?? { sharding, checkedAt: -Infinity }
    // `errorMonitor` hears of errors without handling them, so the client behaves as it would without us.
    if (!servers.has(client)) (client as Partial<EventEmitter>).on?.(errorMonitor, this.#noteError)
    servers.set(client, this.server)
  }

  /** Whether keys may lie on several servers, so that each hash tag needs a script call of its own. */
  get isSharded (): boolean {
    return this.server.sharding === 'cluster' || this.server.sharding === 'proxy'
  }

  /** Whether a call can be sent now. The recheck starts here and not from a timer, so an idle limiter sends nothing. */
  get isReady (): boolean {
    if (!this.#isConnected()) return false
    if (this.server.sharding === 'none' && this.#checkIsOlderThan(RECHECK_MS)) this.#checkSharding().catch(ignore)
    return this.server.sharding !== undefined
  }

  /** The address of the master that holds `key`. */
  readonly masterOf = (key: string) => this.client.masterOf(hashSlotOf(key))

  /** For each master, a key that routes there. A plain client has one master, named ''. */
  keyForEachMaster (): string[] {
    const length = this.client.isCluster ? HASH_SLOTS : 1
    const masters = new Set(Array.from({ length }, (_, hashSlot) => this.client.masterOf(hashSlot)))
    const keys = []
    for (let number = 0; number < KEYS_TRIED && masters.size > 0; number++) {
      if (masters.delete(this.masterOf(`~${number}`))) keys.push(`~${number}`)
    }
    return keys
  }

  /** Resolves when `isReady`. Callers await shared promises, and so go on in the order in which they came. */
  async whenReady (isWanted: () => boolean): Promise<void> {
    while (!this.isReady) await (this.#isConnected() ? this.#checkSharding() : this.#awaitConnection(isWanted))
  }

  /** Without a `call` no timeout would end the wait, so it does not wait for the client to connect. */
  async whenReadyFor (call: Call | undefined): Promise<void> {
    this.#latestCall = call ?? this.#latestCall
    if (this.isReady) return
    await this.whenReady(() => call?.abandoned === false)
    call?.restartTimeout?.()
  }

  /** Runs a script that is short enough to be sent whole each time. `names` are keys without the prefix. */
  async run (script: Script, names: string[], args: string[], call?: Call): Promise<Reply> {
    await this.whenReadyFor(call)
    return this.#send(script, names, args)
  }

  /** Runs plain commands in a script, which all clients route and prefix alike. 'KEY' stands for the last name. */
  readonly commands = (names: string[], commands: string[][]): Promise<Reply> =>
    this.#send(run, names, [JSON.stringify(commands)])

  diagnosed (error: unknown): unknown {
    return diagnosed(error, this.client.isCluster)
  }

  async #send ({ source: script }: Script, names: string[], args: string[]): Promise<Reply> {
    try {
      return await this.client.send({ command: 'eval', script, keys: names.map(name => this.prefix + name), args })
    } catch (error) {
      throw this.diagnosed(error)
    }
  }

  readonly #noteError = (error: unknown): void => {
    if (!this.#isConnected()) this.server.lastError = error
  }

  #isConnected (): boolean {
    if (!this.client.isReady()) return false
    this.server.lastError = undefined
    return (this.#wasConnected = true)
  }

  /** Waits a moment if the client is on its first try to connect. Otherwise calls fail at once, with its last error. */
  #awaitConnection (isWanted: () => boolean): Promise<void> {
    const error = this.server.lastError
    if (error === undefined && !this.#wasConnected && this.client.isConnecting() && isWanted()) {
      return (this.#pause ??= sleep(READY_POLL_MS).then(() => { this.#pause = undefined }))
    }
    if (this.diagnosed(error) !== error) throw this.diagnosed(error)
    throw new OutageError(`the Redis client has no connection${error ? `: ${withoutKeys(messageOf(error))}` : ''}`)
  }

  #checkIsOlderThan (ageMs: number): boolean {
    return networkClock.now() - this.server.checkedAt > ageMs
  }

  #checkSharding (): Promise<void> {
    const { server } = this
    if (server.check !== undefined && !this.#checkIsOlderThan(CHECK_PATIENCE_MS)) return server.check
    server.checkedAt = networkClock.now()
    // Calls wait behind the check's commands, so each answer to those shows that the server is not silent.
    const heard = (): void => this.#latestCall?.restartTimeout?.()
    server.check = detectSharding((...sent) => this.commands(...sent).finally(heard)).finally(() => {
      server.check = undefined
    }).then(sharding => {
      server.sharding = sharding
    }, error => {
      if (isMisconfigured(error)) server.sharding = undefined
      throw error
    })
    return server.check
  }
}
