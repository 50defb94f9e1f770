import type { StoreChange } from '../../../types/store.ts'
import { fixedWindow } from '../../algorithms/fixed-window.ts'
import { createRule } from '../../algorithms/rule.ts'
import { ignore } from '../../maybe-async.ts'
import { networkClock } from '../../network-clock.ts'
import { acquireAcross, peekAcross } from '../across-shards.ts'
import {
  claimOn, isForSlots, keyName, nameEnding, parseKeyNames, type StorePolicy, type Claim, type StoredKey
} from '../claim.ts'
import type { RemoteStore } from '../shared-store.ts'
import { UnreadableKeyError } from '../store-errors.ts'
import type { Call, Change, StoreListener } from '../store.ts'
import type { Decision } from '../decision.ts'
import { Announcements } from './announcements.ts'
import { Batcher, byKey } from './batcher.ts'
import type { Connection } from './connection.ts'
import { probeScript } from './lua/probes.ts'
import { updateOverrides } from './overrides.ts'
import type { Operation } from './protocol/operation.ts'
import { scanAll } from './scan.ts'
import { spreadKeys } from './sharding.ts'

/** A probe tries these where one address has shards. It thus finds a plain client on one master of a Cluster. */
const SPREAD_KEYS = spreadKeys(16)
/** The policy of a probe's decision. It admits every probe. */
const PROBE_POLICY: StorePolicy = { name: '(probe)', algorithm: fixedWindow, onStoreError: 'reject', keyEvicted: ignore }
const PROBE_RULE = createRule(fixedWindow, { max: 1_000_000_000, timeWindow: 1 })

/** A store's operations on Redis, for one limiter. */
export class RedisDriver implements RemoteStore {
  readonly partOf: RemoteStore['partOf']
  readonly #connection: Connection
  readonly #channel: string
  readonly #timeoutMs: number
  readonly #announcements: Announcements
  readonly #batchers: Map<string, Batcher>

  /** `batchers` are by master, and shared by the limiters of one store, so that their calls keep their order. */
  constructor (connection: Connection, batchers: Map<string, Batcher>, timeoutMs: number, warn: StoreListener['warn']) {
    this.#batchers = batchers
    this.partOf = connection.client.isCluster ? connection.masterOf : undefined
    this.#connection = connection
    this.#channel = `${connection.prefix}freed`
    this.#timeoutMs = timeoutMs
    this.#announcements = new Announcements(connection, this.#channel, warn)
  }

  acquire (claims: readonly Claim[], call?: Call): Promise<Decision[]> {
    return this.#send('acquire', claims, call)
  }

  peek (claims: readonly Claim[], call?: Call): Promise<Decision[]> {
    return this.#send('peek', claims, call)
  }

  adjust (claim: Claim, change: Change, call?: Call): Promise<Decision> {
    return this.#send(change, [claim], call).then(([decision]) => decision)
  }

  watch (claim: Claim, wake: () => void): () => void {
    return this.#announcements.watch(keyName(claim), isForSlots(claim), wake)
  }

  async * keys (policies: readonly StorePolicy[]): AsyncIterable<StoredKey[]> {
    const connection = this.#connection
    const ending = policies.length === 1 ? nameEnding(policies[0]) : ''
    const giveUpAt = networkClock.now() + this.#timeoutMs
    await connection.whenReady(() => networkClock.now() < giveUpAt)
    for await (const names of scanAll(connection, ending)) yield parseKeyNames(names, policies)
  }

  update (_key: string, names: string[], change: StoreChange, call?: Call): Promise<void> {
    return updateOverrides(this.#connection, names, change, call)
  }

  async probe (key?: string, call?: Call): Promise<unknown> {
    const connection = this.#connection
    await connection.whenReadyFor(call)
    const hidesShards = connection.isSharded && !connection.client.isCluster
    const keys = key !== undefined ? [key] : hidesShards ? SPREAD_KEYS : connection.keyForEachMaster()
    return Promise.all(keys.map(key => this.#probeKey(key, call)))
  }

  close (): void {
    this.#announcements.stopIfIdle()
  }

  /** Tries every command, and makes a real decision, on the shard of `key`. */
  async #probeKey (key: string, call: Call | undefined): Promise<void> {
    const connection = this.#connection
    const keys = [`${connection.prefix}{${key}}:(probe)`]
    const claims = [claimOn(PROBE_POLICY, key, PROBE_RULE, 1)]
    const results = await Promise.allSettled([
      // Decisions need both EVAL and EVALSHA to be allowed, but use only one at a time.
      connection.send({ command: 'eval', script: probeScript.source, keys, args: [] }, call),
      connection.run(probeScript, keys, [], call),
      // An acquire that fits takes the script's shortcut, and a reset its general path. That also leaves no key.
      this.acquire(claims, call),
      this.adjust(claims[0], { type: 'reset' }, call)
    ])
    // `probeScript` names the command that failed, so its error goes first. The batch script reports any Lua error,
    // such as a missing library, as an unreadable key.
    const failure = results.find(result => result.status === 'rejected')
    if (failure === undefined) return
    throw failure.reason instanceof UnreadableKeyError ? connection.diagnosed(failure.reason) : failure.reason
  }

  #send (action: Operation['action'], claims: readonly Claim[], call: Call | undefined): Promise<Decision[]> {
    const batcher = this.#batcherOf(claims[0].key)
    return new Promise((resolve, reject) => batcher.add({ action, claims, call, resolve, reject }))
  }

  #batcherOf (key: string): Batcher {
    const master = this.partOf?.(key) ?? ''
    let batcher = this.#batchers.get(master)
    if (batcher === undefined) {
      batcher = new Batcher({
        connection: this.#connection, channel: this.#channel, timeoutMs: this.#timeoutMs, split: this.#split
      })
      this.#batchers.set(master, batcher)
    }
    return batcher
  }

  readonly #split = ({ action, claims, resolve, reject }: Operation): void => {
    (action === 'acquire' ? acquireAcross : peekAcross)(this, claims, byKey).then(resolve, reject)
  }
}
