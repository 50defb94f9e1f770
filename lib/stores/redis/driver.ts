import type { StoreChange } from '../../../types/store.ts'
import { fixedWindow } from '../../algorithms/fixed-window.ts'
import { createRule } from '../../algorithms/rule.ts'
import { getOrInsert } from '../../maps.ts'
import { networkClock } from '../../network-clock.ts'
import { randomId } from '../../random-id.ts'
import type { Cancel } from '../../timer.ts'
import { claimOn, keyName, parseKeyNames, type Claim, type StoredKey, type StorePolicy } from '../claim.ts'
import { sendAlone, type Operation, type RemoteStore } from '../shared-store.ts'
import type { Call, StoreListener } from '../store.ts'
import { Announcements } from './announcements.ts'
import { Batcher } from './batcher.ts'
import type { Connection } from './connection.ts'
import { updateOverrides } from './overrides.ts'
import { scanAll } from './scan.ts'
import { spreadKeys } from './sharding.ts'

/** Each command that some decision needs. KEEPTTL came with Redis 6.0. */
const PROBE_COMMANDS = [
  ['TIME'], ['SET', 'KEY', 'probe', 'PX', '1000'], ['SET', 'KEY', 'probe', 'KEEPTTL'], ['GET', 'KEY'],
  ['GETRANGE', 'KEY', '0', '1'], ['SETRANGE', 'KEY', '0', 'p'], ['PEXPIREAT', 'KEY', '1'], ['DEL', 'KEY']
]
/** Between them they use all that the script needs of Lua. The last leaves no key behind. */
const PROBE_ACTIONS = ['acquire', { type: 'pause', durationMs: 1000 }, { type: 'reset' }] as const
const PROBE_POLICY = { name: '(probe)', algorithm: fixedWindow, onStoreError: 'reject' } as const
/** A probe tries this many keys behind one address with shards, and so finds a plain client on a Cluster's master. */
const SPREAD_KEYS = 16

/** A store's operations on Redis, for one limiter. */
export class RedisDriver implements RemoteStore {
  readonly answersInOrder = true
  readonly shardOf
  readonly #connection
  readonly #timeoutMs
  readonly #announcements
  readonly #batchers

  /** `batchers` are by master, and shared by the limiters of one store, so that their calls keep their order. */
  constructor (connection: Connection, batchers: Map<string, Batcher>, timeoutMs: number, warn: StoreListener['warn']) {
    this.shardOf = connection.client.isCluster ? connection.masterOf : undefined
    this.#connection = connection
    this.#batchers = batchers
    this.#timeoutMs = timeoutMs
    this.#announcements = new Announcements(connection, warn)
  }

  get isSharded (): boolean {
    return this.#connection.isSharded
  }

  send (operation: Operation): void {
    const master = this.shardOf?.(operation.claims[0].key) ?? ''
    getOrInsert(this.#batchers, master, () => new Batcher(this.#connection, this.#timeoutMs)).add(operation)
  }

  watch (claim: Claim, wake: () => void): Cancel {
    return this.#announcements.watch(keyName(claim), wake)
  }

  async * keys (policies: readonly StorePolicy[]): AsyncIterable<StoredKey[]> {
    const connection = this.#connection
    const giveUpAt = networkClock.now() + this.#timeoutMs
    await connection.whenReady(() => networkClock.now() < giveUpAt)
    for await (const names of scanAll(connection)) yield parseKeyNames(names, policies)
  }

  update (names: string[], change: StoreChange, call: Call): Promise<void> {
    return updateOverrides(this.#connection, names, change, call)
  }

  async probe (key?: string, call?: Call): Promise<number> {
    const connection = this.#connection
    await connection.whenReadyFor(call)
    const hidesShards = connection.isSharded && !connection.client.isCluster
    const keys = key !== undefined ? [key] : hidesShards ? spreadKeys(SPREAD_KEYS) : connection.keyForEachMaster()
    return Math.max(...await Promise.all(keys.map(key => this.#probeKey(key, call))))
  }

  close (): void {
    this.#announcements.stopIfIdle()
  }

  /** Tries every command, and makes a real decision, on the shard of `key`. */
  async #probeKey (key: string, call: Call | undefined): Promise<number> {
    const claims = [claimOn(PROBE_POLICY, key, createRule(fixedWindow, { max: 1000, timeWindow: 1 }), 1)]
    const writer = { id: randomId(), batches: 0 }
    // The commands go by EVAL and the decisions by EVALSHA, so both are tried.
    const commands = this.#connection.commands([`{${key}}:(probe)`], PROBE_COMMANDS)
    const decisions = Promise.all(PROBE_ACTIONS.map(action => sendAlone(this, action, claims, writer, call)))
    // If both fail, the error of `commands` wins, since it names the command.
    const [[acquired]] = await Promise.all([decisions, commands]).finally(() => commands)
    return acquired[0].at
  }
}
