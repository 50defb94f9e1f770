import type { StoreErrorMode } from '../../types/policy.ts'
import type { Charge } from '../algorithms/algorithm.ts'
import { IS_STORE } from '../options/store-schemas.ts'

/**
 * `acquire` checks all of its claims, then commits all or none. `peek` only checks. The others take one
 * claim: `charge` spends whether or not it fits, `release` gives up a lease or a place in line, and
 * `block` locks the key out for `cost` milliseconds.
 */
export const ACTIONS = ['acquire', 'peek', 'charge', 'refund', 'release', 'reset', 'block'] as const
export type Action = typeof ACTIONS[number]

/** A policy as stores see it. */
export interface Budget {
  /** The same in every process. It holds no braces, which Redis Cluster would read. */
  readonly name: string
  readonly dryRun: boolean
  readonly onStoreError: StoreErrorMode
  /** Told when a full store forgets a key that still mattered. */
  keyEvicted (key: string): void
}

export interface Claim extends Charge {
  readonly policy: Budget
  /** Short printable ASCII without braces. */
  readonly key: string
  /** If the cost does not fit, the request will wait rather than be refused. */
  readonly patient: boolean
  /** Others wait in this process and go first, so even a cost that fits is not admitted. */
  readonly behind: boolean
  /** What must have been admitted before a retry succeeds: the cost, and that of waiters in the way. */
  readonly demand: number
  /** For an action that follows a charge: who took that charge. */
  readonly source: Source
}

/** `fallback` is local memory standing in for a shared store. With `nobody`, nothing was counted. */
export type Source = 'store' | 'fallback' | 'nobody'

/** `locking` is the refusal that starts a lockout, `locked` any during it, and `never` a cost above the limit. */
export const STATUSES = ['fits', 'waits', 'refused', 'locking', 'locked', 'never', 'unavailable'] as const
export type Status = typeof STATUSES[number]

/** A store's answer to one claim. The store owns the clock, so durations are relative. */
export interface Verdict {
  status: Status
  remaining: number
  resetMs: number
  /** 0 if the cost fits, `Infinity` where no time can be given. */
  retryAfterMs: number
  /** The store's clock, as a receipt for a refund. */
  at: number
  source: Source
}

/** Stands for a verdict that has not come. */
export const UNHEARD: Verdict = { status: 'fits', remaining: 0, resetMs: 0, retryAfterMs: 0, at: 0, source: 'store' }

export const isRefusal = (status: Status): boolean => status !== 'fits' && status !== 'waits'

/** Whether `acquire` committed. A dry run has no vote. */
export function admitted (claims: readonly Claim[], verdicts: readonly Verdict[]): boolean {
  for (let index = 0; index < claims.length; index++) {
    if (verdicts[index].status !== 'fits' && !claims[index].policy.dryRun) return false
  }
  return true
}

/** Whether `acquire` turned the request away, as opposed to admitting it or telling it to wait. */
export function refused (claims: readonly Claim[], verdicts: readonly Verdict[]): boolean {
  return verdicts.some(({ status }, index) => isRefusal(status) && !claims[index].policy.dryRun)
}

/** A claim about the charge that `verdict` answered. */
export function followUp (claim: Claim, verdict: Verdict, cost = claim.cost): Claim {
  const { policy, key, rule, id } = claim
  return { policy, key, rule, id, cost, demand: cost, waited: false, patient: false, behind: false, spentAt: verdict.at, source: verdict.source }
}

/** The actions that take back all that an `acquire` took. */
export function undoing (claims: readonly Claim[], verdicts: readonly Verdict[]): Array<[Action, Claim]> {
  const committed = admitted(claims, verdicts)
  return claims.flatMap((claim, index): Array<[Action, Claim]> => {
    const { algorithm } = claim.rule
    const verdict = verdicts[index]
    if (committed && verdict.status === 'fits') return [[algorithm.leases ? 'release' : 'refund', followUp(claim, verdict)]]
    return verdict.status === 'waits' && algorithm.line ? [['release', followUp(claim, verdict)]] : []
  })
}

/** Counts for a limiter. Make one with `new MemoryStore()`, `new RedisStore()` or `createStore()`. */
export abstract class Store {
  // Makes the type nominal, since its methods are not public.
  declare protected readonly brand: never
  /** @internal */
  readonly [IS_STORE] = true

  /** @internal Gives a verdict for each claim, in one atomic step. */
  abstract run (action: Action, claims: readonly Claim[]): Verdict[] | Promise<Verdict[]>

  /**
   * @internal Says that requests wait for the claim's key, until the returned function is called. The store
   * calls `wake` when quota may have come back earlier than it said.
   */
  abstract watch (claim: Claim, wake: () => void): () => void
}

/** A store outside this process, which can be slow or gone. */
export abstract class SharedStore extends Store {
  /** @internal */
  abstract readonly timeoutMs: number

  /** @internal */
  abstract override run (action: Action, claims: readonly Claim[]): Promise<Verdict[]>

  /** @internal Lets go of what it keeps for watchers that have all left. */
  rest (): void {}
}

/** The store works, but one key holds something that it cannot read. */
export class UnreadableKeyError extends Error {}

/** Version 1 of the key format, which docs/redis.md describes. The braces are a Cluster hash tag. */
export const FORMAT = 'v1:'
export const keyName = ({ key, policy, rule }: Claim): string => `{${key}}:${policy.name}:${rule.algorithm.name}`
