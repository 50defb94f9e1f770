import { LruMap } from 'toad-cache'
import type { Rule } from '../../algorithms/algorithm.ts'
import { isRefusal, keyName, type Action, type Claim, type Verdict } from '../store.ts'

/** Bounds how long a reset or refund in another process goes unseen. */
const TRUST_MS = 1000
const MAX_REMEMBERED = 10_000

interface Memory {
  readonly rule: Rule
  readonly cost: number
  readonly demand: number
  readonly patient: boolean
  readonly verdict: Verdict
  readonly askedAt: number
  readonly heardAt: number
  /** Until then it spares the store a question. Later it serves only in an outage. */
  trustedUntil: number
  /** The client came back while its last refusal was still trusted, beside keys that we had not heard of. */
  readonly insistent: boolean
}

/** The store's verdicts on refused requests, to answer their repeats from: under a flood, and in an outage. */
export class KnownRefusals {
  readonly #memories = new LruMap<Memory>(MAX_REMEMBERED)

  remember (claims: readonly Claim[], verdicts: readonly Verdict[], askedAt: number): void {
    if (!verdicts.some((verdict, index) => refuses(claims[index], verdict))) return this.#forget(claims)
    const heardAt = Date.now()
    const trustedUntil = askedAt + TRUST_MS
    claims.forEach((claim, index) => {
      const { rule, cost, demand, patient } = claim
      const insistent = this.#trusted(claim, heardAt) !== undefined
      this.#memories.set(keyName(claim), { rule, cost, demand, patient, verdict: verdicts[index], askedAt, heardAt, trustedUntil, insistent })
    })
  }

  /** Takes in a change that this process makes to a key. Only a reset ends a lockout. */
  revise (action: Action, claim: Claim): void {
    const memory = this.#memories.size > 0 ? this.#memories.get(keyName(claim)) : undefined
    if (memory === undefined) return
    if (action === 'reset' || (action === 'refund' && !isLockout(memory.verdict))) this.#forget([claim])
    else memory.trustedUntil = 0
  }

  /** The verdicts for a request that the store would refuse again, and has no need to see. */
  recall (claims: readonly Claim[]): Verdict[] | undefined {
    // A waiter has its place, so a refusal of newcomers says nothing of it.
    if (this.#memories.size === 0 || claims[0].waited) return undefined
    const now = Date.now()
    const memories = claims.map(claim => this.#trusted(claim, now))
    const refusing = memories.filter((memory, index) => memory !== undefined && refuses(claims[index], memory.verdict)) as Memory[]
    if (refusing.length === 0 || refusing.some(countsTowardsLockout)) return undefined
    // Another policy may have a longer wait, so the store is asked once. A flood that keeps changing one key is not.
    if (memories.includes(undefined) && !refusing.some(({ insistent }) => insistent)) return undefined
    return memories.map(memory => memory === undefined ? uncounted('fits') : aged(memory, now))
  }

  /** The refusal that still stands for a claim, however long ago the store gave it. */
  standing (claim: Claim): Verdict | undefined {
    const now = Date.now()
    const memory = this.#valid(claim, now)
    if (memory === undefined || !refuses(claim, memory.verdict) || !covers(memory, claim.cost)) return undefined
    const verdict = aged(memory, now)
    // A line that the store keeps takes no newcomers without it.
    const mayWait = claim.patient && (claim.waited || claim.rule.algorithm.line === undefined)
    if (mayWait && verdict.status === 'refused') verdict.status = 'waits'
    return verdict
  }

  #forget (claims: readonly Claim[]): void {
    if (this.#memories.size > 0) for (const claim of claims) this.#memories.delete(keyName(claim))
  }

  #trusted (claim: Claim, now: number): Memory | undefined {
    const memory = this.#valid(claim, now)
    if (memory === undefined || now >= memory.trustedUntil) return undefined
    return claim.cost === memory.cost && claim.demand === memory.demand && claim.patient === memory.patient ? memory : undefined
  }

  #valid (claim: Claim, now: number): Memory | undefined {
    const memory = this.#memories.get(keyName(claim))
    if (memory === undefined || now < memory.heardAt || !sameLimits(claim.rule, memory.rule)) return undefined
    return memory.verdict.status === 'fits' || now < memory.askedAt + memory.verdict.retryAfterMs ? memory : undefined
  }
}

/** A verdict that no store gave, and so has no figures. */
export function uncounted (status: 'fits' | 'unavailable'): Verdict {
  return { status, remaining: 0, resetMs: 0, retryAfterMs: status === 'fits' ? 0 : Infinity, at: 0, source: 'nobody' }
}

/** Only a refusal with a known end can be remembered: a slot may be free the next moment. */
function refuses (claim: Claim, { status, retryAfterMs }: Verdict): boolean {
  return isRefusal(status) && !claim.policy.dryRun && (retryAfterMs !== Infinity || status === 'never')
}

const isLockout = ({ status }: Verdict): boolean => status === 'locked' || status === 'locking'

/** Whether the store would have refused this cost as well. */
function covers ({ cost: refusedCost, verdict }: Memory, cost: number): boolean {
  return cost >= refusedCost || isLockout(verdict) || (verdict.status === 'refused' && cost > verdict.remaining)
}

function countsTowardsLockout ({ rule: { lockout }, verdict }: Memory): boolean {
  return lockout !== undefined && (lockout.extend || !isLockout(verdict))
}

function sameLimits (one: Rule, other: Rule): boolean {
  return one.max === other.max && one.windowMs === other.windowMs && one.refill === other.refill
}

function aged ({ verdict, heardAt }: Memory, now: number): Verdict {
  return {
    ...verdict,
    status: verdict.status === 'locking' ? 'locked' : verdict.status,
    resetMs: Math.max(0, verdict.resetMs - (now - heardAt)),
    retryAfterMs: Math.max(0, verdict.retryAfterMs - (now - heardAt))
  }
}
