// The contract between the limiter and a store.
import type { MaybePromise } from '../../types/policy.ts'
import type { StoreChange } from '../../types/store.ts'
import type { DatedCharge } from '../algorithms/algorithm.ts'
import { isForSlots, type StorePolicy, type Claim, type StoredKey } from './claim.ts'
import { outcomeOf, spends, takesTicket, type Receipt, type Decision } from './decision.ts'

/** A change to one key, which the store makes without judging it. */
export type Change =
  /** Spends whether or not it fits. */
  | { readonly type: 'charge', readonly amount: number }
  /** Adds charges that the fallback took, as of when it took them. Only `overdraft` of them may pass the limit. */
  | { readonly type: 'backdate', readonly charges: readonly DatedCharge[], readonly overdraft: number }
  /** Gives back part of the charge that `receipt` is for, or else of the latest charges. */
  | { readonly type: 'refund', readonly amount: number, readonly receipt?: Receipt }
  /** Gives up leases or tickets. */
  | { readonly type: 'release', readonly amount: number }
  /** Sets the store's record of the claim's owner to what that holds, and extends its leases. */
  | { readonly type: 'renew' }
  | { readonly type: 'block' | 'pause', readonly durationMs: number }
  /** `unblock` forgets the lockout and the pause, and `reset` the charges too. */
  | { readonly type: 'unblock' | 'reset' }

/** What a caller and a store tell each other about a call that takes too long. */
export interface Call {
  /** The caller has had another answer, so the call must no longer take effect. */
  readonly abandoned: boolean
  /** Gets the answer that came after the call had timed out, and so took effect after all. */
  answeredLate? (answer: unknown): void
  /** For a call that is sent, or goes on, only now that the store has answered. It goes behind all other calls. */
  restartTimeout? (): void
  /** What holds the call up, such as 'a lock', for the error if it times out. */
  waitingFor?: string
}

/** A store in this process answers at once, and any other with a promise. */
export interface StoreDriver {
  /** Judges all claims, and charges all or none, in one step. Gives a decision for each. */
  acquire (claims: readonly Claim[], call?: Call): MaybePromise<Decision[]>
  /** Judges all claims, and changes nothing. */
  peek (claims: readonly Claim[], call?: Call): MaybePromise<Decision[]>
  /** Gives where the key stands after the change. */
  adjust (claim: Claim, change: Change, call?: Call): MaybePromise<Decision>

  /**
   * Says that requests wait for the claim's key, until the returned function is called. The store calls `wake`
   * when quota may have come back earlier than it said.
   */
  watch (claim: Claim, wake: () => void): () => void
  /** The keys of these policies, a few at a time. A key may come twice. */
  keys (policies: readonly StorePolicy[]): AsyncIterable<StoredKey[]>
  /** Reads and writes the texts of overrides, in one step. The names are sorted, and all start with `{key}`. */
  update (key: string, names: string[], change: StoreChange, call?: Call): MaybePromise<unknown>
  /** Rejects unless the part of the store that holds `key` can serve us. Without a key, unless all of it can. */
  probe (key?: string, call?: Call): MaybePromise<unknown>
  /** Ends this limiter's timers and connections. The store still answers afterwards. */
  close (): MaybePromise<unknown>
}

/** What a store has to tell beside its decisions. */
export interface StoreListener {
  /** The store did not serve these claims. */
  failed (claims: readonly Claim[], error: Error): void
  /** An outage begins, or goes on for another reason. On Cluster, `part` is the master. */
  down (error: Error, part: string): void
  up (part: string): void
  /** The fallback is full, and has forgotten a key whose count the store lacks or cannot give. */
  evicted (policy: StorePolicy, key: string): void
  warn (message: string): void
}

/** Gives back all that an `acquire` took. It never rejects. */
export function rollBack (
  store: { adjust (claim: Claim, change: Change): unknown }, decisions: readonly Decision[]
): Promise<unknown> {
  const outcome = outcomeOf(decisions)
  return Promise.allSettled(decisions.map(decision => {
    const { claim, status } = decision
    const spent = spends(claim, status, outcome)
    if (spent && !isForSlots(claim)) {
      return store.adjust(claim, { type: 'refund', amount: claim.cost, receipt: decision })
    }
    const holds = spent || takesTicket(claim, status, outcome)
    return holds && store.adjust(claim, { type: 'release', amount: claim.cost })
  }))
}
