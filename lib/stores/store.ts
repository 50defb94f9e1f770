// The contract between the limiter and a store.
import type { MaybePromise } from '../../types/policy.ts'
import type { StoreChange } from '../../types/store.ts'
import type { Backlog } from '../algorithms/algorithm.ts'
import type { Lockout } from '../algorithms/lockout.ts'
import type { Cancel } from '../timer.ts'
import { isForSlots, type StorePolicy, type Claim, type StoredKey } from './claim.ts'
import { outcomeOf, spends, takesTicket, type Decision } from './decision.ts'

/** Gives back the latest charges up to `at`, or the very latest. */
export interface Refund {
  readonly amount: number
  readonly at?: number | undefined
  /** When a fallback's charge left for the store. Its refund may also come out of the window that was open then. */
  readonly syncedAt?: number | undefined
  /** That of the key when it was charged. A key with another incarnation gets nothing back. */
  readonly incarnation?: number | undefined
  /** The request's own charge did not count after all, so a lockout that it caused ends. */
  readonly pardons?: boolean
}

export interface RefundChange {
  readonly type: 'refund'
  readonly amount: number
  /** The decision that made the charge. Without one, it is of the latest charges. */
  readonly receipt?: Decision
  readonly rollsBack?: true
}

export function refundOf ({ amount, receipt }: RefundChange): Refund {
  if (receipt === undefined) return { amount }
  const { chargedAt, synced, incarnation = synced?.incarnation } = receipt
  return { amount, at: chargedAt + (synced?.skewMs ?? 0), syncedAt: synced?.at, incarnation, pardons: true }
}

/** What a process did to one key while the store did not answer. Its claim's owner tells of leases and tickets. */
export interface Sync extends Backlog {
  /** `merge` where it made only a block or a pause, which come without the key's own rule. */
  readonly type: 'sync' | 'merge'
  readonly refunds: readonly Refund[]
  readonly lockout?: Lockout | undefined
}

/** A change to one key, which the store makes without judging it. */
export type Change =
  /** Spends whether or not it fits. */
  | { readonly type: 'charge', readonly amount: number }
  | RefundChange
  /** Gives up leases or tickets. */
  | { readonly type: 'release', readonly amount: number }
  | { readonly type: 'block' | 'pause', readonly durationMs: number }
  /** `unblock` forgets the lockout and the pause, and `reset` the charges too. */
  | { readonly type: 'unblock' | 'reset' }
  /** `renew` extends the owner's leases, and `leave` takes the process's first waiter out of the line. */
  | { readonly type: 'renew' | 'leave' }
  | Sync

/** What a link and a shared store tell each other about a call that takes long. */
export interface Call {
  /** The caller has had another answer, so the call need not be sent. */
  readonly abandoned: boolean
  /** Tells that the store is alive, though the call has to wait or be sent again. */
  restartTimeout? (): void
  /** What holds the call up, such as 'a lock', for the error if it times out. */
  waitingFor?: string
}

/** A store in this process answers at once, and any other with a promise. */
export interface StoreDriver {
  /** Judges all claims, and charges all or none, in one step. Gives a decision for each. */
  acquire (claims: readonly Claim[]): MaybePromise<Decision[]>
  /** Judges all claims, and changes nothing. */
  peek (claims: readonly Claim[]): MaybePromise<Decision[]>
  /** Gives where the key stands after the change. */
  adjust (claim: Claim, change: Change): MaybePromise<Decision>

  /**
   * Says that requests wait for the claim's key, until the returned function is called. The store calls `wake`
   * when quota may have come back earlier than it said.
   */
  watch (claim: Claim, wake: () => void): Cancel
  /** The keys of these policies, a few at a time. A key may come twice. */
  keys (policies: readonly StorePolicy[]): AsyncIterable<StoredKey[]>
  /** Reads and writes the texts of overrides, in one step. The names are sorted, and have `OVERRIDES_KEY` in braces. */
  update (names: string[], change: StoreChange): MaybePromise<unknown>
  /** Rejects unless all of the store can serve us. */
  probe (): MaybePromise<unknown>
  /** Ends this limiter's timers and connections. The store still answers afterwards. */
  close (): MaybePromise<unknown>
}

/** What a store has to tell beside its decisions. */
export interface StoreListener {
  /** The store did not serve these claims. */
  failed (claims: readonly Claim[], error: Error): void
  /** An outage begins, or goes on for another reason. On Cluster, a shard's `name` is its master. */
  down (error: Error, shard: { readonly name: string }): void
  up (shard: { readonly name: string }): void
  /** The fallback is full, and has forgotten a key whose count the store lacks or cannot give. */
  evicted (policy: StorePolicy, key: string): void
  warn (message: string): void
}

/** Gives back all that an `acquire` took. It never rejects. */
export function rollBack (store: Pick<StoreDriver, 'adjust'>, decisions: readonly Decision[]): Promise<unknown> {
  const outcome = outcomeOf(decisions)
  return Promise.allSettled(decisions.map(receipt => {
    const { claim, claim: { cost: amount }, status } = receipt
    const spent = spends(claim, status, outcome)
    if (spent && !isForSlots(claim)) return store.adjust(claim, { type: 'refund', amount, receipt, rollsBack: true })
    return (spent || takesTicket(claim, status, outcome)) && store.adjust(claim, { type: 'release', amount })
  }))
}
