import hashSlotOf from 'cluster-key-slot'
import { sleep } from '../../network-clock.ts'
import { NotSentError, withoutKeys, wordsOf } from '../store-errors.ts'
import type { Call } from '../store.ts'
import type { Adapter, Reply, ScriptCall } from './client.ts'
import { diagnosed } from './diagnose.ts'
import type { Script } from './lua/script.ts'

const READY_POLL_MS = 2
const HASH_SLOTS = 16_384
/** Enough keys that even a master with a few hash slots gets one. */
const KEYS_TRIED = 20_000

export const isNoScript = (error: unknown): boolean => wordsOf(error).includes('NOSCRIPT')
export const isCrossSlot = (error: unknown): boolean => wordsOf(error).includes('CROSSSLOT')

/** A user's client, with what has been learnt of its server. */
export class Connection {
  readonly client: Adapter
  /** Starts every key, after the client's own prefix. */
  readonly prefix: string
  /** Keys of different hash slots cannot share a script. A server behind a plain client may turn out to be so. */
  hasHashSlots: boolean
  #wasReady = false
  #pause: Promise<void> | undefined

  constructor (client: Adapter, prefix: string) {
    this.client = client
    this.prefix = prefix
    this.hasHashSlots = client.isCluster
  }

  get isReady (): boolean {
    const isReady = this.client.isReady()
    this.#wasReady ||= isReady
    return isReady
  }

  /** The client's key is the hash tag, unless the client's own prefix has one. */
  readonly masterOf = (key: string): string => {
    const { client } = this
    return client.masterOf(hashSlotOf(client.keyPrefix.includes('{') ? `${client.keyPrefix}{${key}}` : key))
  }

  /** A key that no client has, for each master. */
  keyForEachMaster (): string[] {
    const length = this.client.isCluster ? HASH_SLOTS : 0
    const masters = new Set(Array.from({ length }, (_, hashSlot) => this.client.masterOf(hashSlot)))
    const keys = []
    for (let number = 0; number < KEYS_TRIED && masters.size > 0; number++) {
      if (masters.delete(this.masterOf(`~${number}`))) keys.push(`~${number}`)
    }
    return keys.length > 0 ? keys : ['~0']
  }

  /** The first try to connect that we see is worth waiting for, and no later one. Its error shows a wrong set-up. */
  async whenReady (isWanted: () => boolean): Promise<void> {
    while (!this.isReady) {
      const error = this.client.lastError()
      const isFirstTry = error === undefined && !this.#wasReady && this.client.isConnecting()
      if (!isFirstTry || !isWanted()) throw this.#notReady(error)
      // One timer for all, so that they go on in the order that they came.
      await (this.#pause ??= sleep(READY_POLL_MS).then(() => { this.#pause = undefined }))
    }
  }

  run (script: Script, keys: string[], args: string[], call?: Call): Promise<Reply> {
    return this.send({ command: 'evalsha', script: script.sha, keys, args }, call).catch(error => {
      if (!isNoScript(error)) throw error
      return this.send({ command: 'eval', script: script.source, keys, args }, call)
    })
  }

  /** Only a `call` waits for the connection, since nothing would end another's wait. */
  async send (scriptCall: ScriptCall, call?: Call): Promise<Reply> {
    await this.whenReady(() => call?.abandoned === false)
    try {
      return await this.client.send(scriptCall)
    } catch (error) {
      throw this.diagnosed(error)
    }
  }

  diagnosed (error: unknown, command?: string): unknown {
    return diagnosed(error, this.client.isCluster, command)
  }

  #notReady (error: unknown): unknown {
    if (error !== undefined && this.diagnosed(error) !== error) return this.diagnosed(error)
    const cause = error === undefined ? '' : `: ${withoutKeys(wordsOf(error))}`
    return new NotSentError(`the Redis client has no connection${cause}`)
  }
}
