import type { PolicyResult } from '../../types/limiter.ts'
import type { MaybePromise, RefusalReason } from '../../types/policy.ts'
import { LATEST, type Rule } from '../algorithms/algorithm.ts'
import { UNHEARD, type Claim, type Verdict } from '../stores/store.ts'
import type { Policy } from './policy.ts'

/** Whom a request is counted as. */
export interface Client {
  /** As users know it. */
  readonly key: string
  /** As stores know it. */
  readonly storeKey: string
  /** The key as it was given, where that was a number. */
  readonly generated?: unknown
  /** In a call from code to a policy that counts by address: the key before it was cut to its subnet. */
  readonly address?: string
  readonly request: unknown
}

/** A policy's functions get a numeric key as a number, as they do from @fastify/rate-limit. */
export const keyForFunctions = (client: Client): string => (client.generated ?? client.key) as string

type Writable<Fields> = { -readonly [Field in keyof Fields]: Fields[Field] }

/** One request's claim on one policy, and what came of it. */
export interface Bid<Owner extends Policy = Policy> extends Writable<Claim> {
  readonly policy: Owner
  readonly client: Client
  verdict: Verdict
  /** Set if this policy refused, or would have but for `dryRun`. */
  reason: RefusalReason | undefined
  /** The store holds this cost for the request, so there is something to give back. */
  charged: boolean
  /** The parts of the cost that `settle` added later, each with its time on the store's clock, if the store took it. */
  surcharges?: Array<{ cost: number, readonly at: MaybePromise<number | undefined> }>
}

export function createBid<Owner extends Policy> (policy: Owner, rule: Rule, cost: number, client: Client): Bid<Owner> {
  return {
    policy,
    rule,
    cost,
    client,
    key: client.storeKey,
    id: '',
    demand: cost,
    patient: false,
    behind: false,
    waited: false,
    spentAt: LATEST,
    source: 'store',
    verdict: UNHEARD,
    reason: undefined,
    charged: false
  }
}

export const retryAfterOf = ({ verdict }: Bid): number | undefined => verdict.retryAfterMs === Infinity ? undefined : verdict.retryAfterMs

export function resultOf (bid: Bid): PolicyResult {
  const { policy, rule, verdict, reason } = bid
  return {
    allowed: reason === undefined,
    policy: policy.name,
    max: rule.max,
    remaining: verdict.remaining,
    resetMs: verdict.resetMs,
    retryAfterMs: reason === undefined ? 0 : retryAfterOf(bid),
    reason,
    degraded: verdict.source !== 'store'
  }
}

/** Whether `bid` will run out before `other`, or else stay out for longer. */
export function isTighter ({ verdict }: Bid, other: Bid | undefined): boolean {
  if (other === undefined || verdict.remaining < other.verdict.remaining) return true
  return verdict.remaining === other.verdict.remaining && verdict.resetMs > other.verdict.resetMs
}
