// A store outside this process, which can be slow or gone, and what a link asks of it.
import { Store, type SharedStoreOptions, type StoreChange } from '../../types/store.ts'
import { toMilliseconds } from '../duration.ts'
import { networkClock } from '../network-clock.ts'
import type { Checked } from '../options/validate.ts'
import type { Claim } from './claim.ts'
import type { Entry } from './decide.ts'
import type { Decision } from './decision.ts'
import type { Call, Change, Refund, StoreDriver, Sync } from './store.ts'

const DEFAULT_TIMEOUT = 250
/** @internal A new connection may take longer than `timeout`, so a store that has yet to answer is given this long. */
export const FIRST_ANSWER_MS = 2000
/** @internal However busy the store is, no call waits longer than this many timeouts. */
export const MAX_TIMEOUTS = 10

/** @internal Others drop a writer's mark after this long: a minute of being cut off, and time to come back. */
export const MARK_MS = 75_000
/** @internal Bounds a value, however many processes have come and gone. */
export const MAX_MARKS = 512

/** @internal As an operation's `answered`, it says that no mark is needed. */
export const ALL_BATCHES = Number.MAX_SAFE_INTEGER

/** @internal One limiter, as a key's marks know it. What reaches the store in one step is a numbered batch. */
export interface Writer {
  readonly id: string
  batches: number
  /** By the network's clock. */
  outageEndedAt?: number
}

/** @internal An outage may have cut off all writers, and the first one back must leave the others their marks. */
export const keepsMarks = ({ outageEndedAt = -Infinity }: Writer): boolean =>
  networkClock.now() < outageEndedAt + MARK_MS

/** @internal A sync as it is sent. The store makes it unless the key has a mark of this writer's above `after`. */
export interface NumberedSync extends Sync {
  readonly after: number
  /** The batches that failed. What the store has charged for them is given back, since the replica decided anew. */
  readonly doubted: readonly number[]
  /** One that was part of such a batch is made only if that batch left no mark. */
  readonly refunds: ReadonlyArray<Refund & { readonly batch: number }>
}

/** @internal */
export interface Operation extends Call {
  readonly action: 'acquire' | 'peek' | Change
  readonly claims: readonly Claim[]
  readonly writer: Writer
  /** The writer needs its marks up to this number no longer, since those batches have been answered. */
  readonly answered: number
  /** Set by the store as the operation leaves. Until then it is 0, and surely has had no effect. */
  batch: number
  /** The store has rejected it as a repeat, so only its answer was lost. */
  hasRun?: boolean
  /** `states` are the keys' afterwards. */
  resolve (decisions: Decision[], states: readonly Entry[]): void
  readonly reject: (error: unknown) => void
}

/** @internal */
export const typeOf = (action: Operation['action']): string => typeof action === 'string' ? action : action.type

/** @internal */
export interface RemoteStore extends Pick<StoreDriver, 'watch' | 'keys' | 'close'> {
  /** For a store whose shards can fail alone: which of them holds a key. */
  readonly shardOf?: ((key: string) => string) | undefined
  /** Whether the claims of an operation must all have one key. */
  readonly isSharded?: boolean
  /** It tells by itself when it is busy and not silent. A probe would only wait in the same line, and lengthen it. */
  readonly reportsBusy?: boolean
  /** A probe that is sent early would gain nothing, and hold up later calls. */
  readonly answersInOrder?: boolean
  /** It runs in this process and answers in the same turn, so its operations need leave no marks. */
  readonly losesNoAnswer?: boolean
  /** Makes the operation at most once, after those that were sent before it on the same keys. */
  send (operation: Operation): void
  update (names: string[], change: StoreChange, call: Call): Promise<unknown>
  /** As `StoreDriver.probe`, or with a key only for the shard that holds it. Gives the store's clock. */
  probe (key?: string, call?: Call): Promise<number>
}

/** What all stores but the memory store have in common. */
export abstract class SharedStore extends Store {
  /** @internal */
  readonly timeoutMs: number
  /** @internal */
  readonly fallbackShare: number | undefined

  /** @internal */
  constructor ({ timeout = DEFAULT_TIMEOUT, fallbackShare }: Checked<SharedStoreOptions>) {
    super()
    this.timeoutMs = toMilliseconds(timeout)
    this.fallbackShare = fallbackShare
  }

  /** @internal The store's operations, for one limiter. */
  abstract open (warn: (message: string) => void): RemoteStore
}

/** @internal Sends an operation that may run twice, for a caller that needs no timeout, fallback or mark. */
export function sendAlone (
  remote: Pick<RemoteStore, 'send'>, action: Operation['action'], claims: readonly Claim[], writer: Writer, call?: Call
): Promise<Decision[]> {
  const operation = { action, claims, writer, answered: ALL_BATCHES, batch: 0 }
  return new Promise((resolve, reject) =>
    remote.send({ ...operation, resolve, reject, get abandoned () { return !!call?.abandoned } }))
}
