import type { StoreChange } from '../../../types/store.ts'
import { networkClock } from '../../network-clock.ts'
import { acquireAcross, peekAcross } from '../across-groups.ts'
import { keyName, nameEnding, parseKeyNames, type Budget, type Claim, type StoredKey } from '../claim.ts'
import type { RemoteStore } from '../shared-store.ts'
import type { Call, Change, StoreListener } from '../store.ts'
import type { Verdict } from '../verdict.ts'
import { Announcements } from './announcements.ts'
import { Batcher, itself } from './batcher.ts'
import { isCrossSlot, type Connection } from './connection.ts'
import { probeScript, scanScript } from './lua/upkeep.ts'
import type { Operation } from './protocol/operation.ts'
import { updateTexts } from './texts.ts'

/** Keeps one step of a scan, and the calls for its keys, to about a millisecond of Redis's time. */
const KEYS_PER_SCAN = '200'
/** Spread over the hash slots, so that a plain client on one master of several meets a key of another. */
const SPREAD_KEYS = Array.from({ length: 16 }, (_, number) => `~${number * 7919}`)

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

  acquire (claims: readonly Claim[], call?: Call): Promise<Verdict[]> {
    return this.#send('acquire', claims, call)
  }

  peek (claims: readonly Claim[], call?: Call): Promise<Verdict[]> {
    return this.#send('peek', claims, call)
  }

  adjust (claim: Claim, change: Change, call?: Call): Promise<Verdict> {
    return this.#send(change, [claim], call).then(([verdict]) => verdict)
  }

  watch (claim: Claim, wake: () => void): () => void {
    return this.#announcements.watch(keyName(claim), claim.rule.algorithm.holds === 'leases', wake)
  }

  async * keys (policies: readonly Budget[]): AsyncIterable<StoredKey[]> {
    const connection = this.#connection
    const ending = policies.length === 1 ? nameEnding(policies[0]) : ''
    const giveUpAt = networkClock.now() + this.#timeoutMs
    await connection.whenReady(() => networkClock.now() < giveUpAt)
    for (const key of connection.keyForEachMaster()) {
      const names = [`${connection.prefix}{${key}}`]
      let cursor = '0'
      do {
        const reply = await connection.run(scanScript, names, [cursor, ending, KEYS_PER_SCAN])
        cursor = String(reply[0])
        yield parseKeyNames(reply.slice(1).map(String), policies)
      } while (cursor !== '0')
    }
  }

  update (_key: string, names: string[], change: StoreChange, call?: Call): Promise<void> {
    return updateTexts(this.#connection, names, change, call)
  }

  async probe (key?: string, call?: Call): Promise<unknown> {
    const connection = this.#connection
    if (key !== undefined) return this.#probeKeys([key], call)
    await connection.whenReady(() => !call?.abandoned)
    if (!connection.hasHashSlots) {
      try {
        return await this.#probeKeys(SPREAD_KEYS.slice(0, 2), call)
      } catch (error) {
        if (!isCrossSlot(error)) throw error
        connection.hasHashSlots = true
      }
    }
    const keys = connection.client.isCluster ? connection.keyForEachMaster() : SPREAD_KEYS
    return Promise.all(keys.map(key => this.#probeKeys([key], call)))
  }

  close (): void {
    this.#announcements.stopIfIdle()
  }

  async #probeKeys (keys: string[], call: Call | undefined): Promise<void> {
    const connection = this.#connection
    const names = keys.map(key => `${connection.prefix}{${key}}:(probe)`)
    // Decisions need both commands, though either would do while Redis has the script.
    const [[command, words]] = await Promise.all([
      connection.send({ command: 'eval', script: probeScript.source, keys: names, args: [] }, call),
      connection.run(probeScript, names, [], call)
    ])
    if (command !== undefined) throw connection.diagnosed(new Error(String(words)), String(command))
  }

  #send (action: Operation['action'], claims: readonly Claim[], call: Call | undefined): Promise<Verdict[]> {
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

  readonly #split = ({ action, claims, call, resolve, reject }: Operation): void => {
    (action === 'acquire' ? acquireAcross : peekAcross)(this, claims, itself, call).then(resolve, reject)
  }
}
