// `ban`, `continueExceeding` and `exponentialBackoff` go by how often a key was refused, which no policy counts.
import { fixedWindow } from '../algorithms/fixed-window.ts'
import { createRule, type Rule } from '../algorithms/rule.ts'
import { MAX_DURATION_MS } from '../duration.ts'
import type { Policy, PolicyClaim, PolicyDecision } from '../limiter/policy.ts'
import { retryAfterOf } from '../limiter/result.ts'
import { ignore } from '../maybe-async.ts'
import { claimOn, type StorePolicy, type Claim } from '../stores/claim.ts'
import type { Change, StoreDriver } from '../stores/store.ts'
import type { Decision } from '../stores/decision.ts'
import type { Extras } from './extras.ts'

const DAY_MS = 86_400_000
const CHARGE: Change = { type: 'charge', amount: 1 }

export interface Penalty {
  /** `undefined` where no time can be given. */
  readonly waitMs: number | undefined
  readonly isBanned: boolean
}

/**
 * Within a window, refusals are charged as an overdraft, which ends with the window. A lockout that keeps growing
 * outlasts the window, so its refusals go on a tally of their own.
 */
export class Penalties {
  readonly #store: StoreDriver
  readonly #tallies = new WeakMap<Policy, StorePolicy>()
  readonly #tallyRules = new WeakMap<Rule, Rule>()

  constructor (store: StoreDriver) {
    this.#store = store
  }

  /** `mayBeRefunded`: the refusal must be charged in any case, or its refund would free another request's charge. */
  async impose (refusal: PolicyDecision, extras: Extras, mayBeRefunded: boolean): Promise<Penalty> {
    if (extras.growth !== undefined) return this.#prolong(refusal, extras)
    const { claim, claim: { rule: { max } }, status, used } = refusal
    const waitMs = retryAfterOf(refusal)
    const isBanned = used - max > extras.ban
    const isOverLimit = (status === 'refused' || status === 'never') && used >= max && isCountedSingly(claim)
    // Once a client is banned there is no more to learn, and its flood need not reach the store.
    const matters = mayBeRefunded || max === 0 || (extras.ban !== Infinity && !isBanned)
    if (!isOverLimit || !matters) return { waitMs, isBanned }

    const after = await this.#store.adjust(claim, CHARGE)
    return { waitMs: waitMs ?? after.resetMs, isBanned: after.used - max > extras.ban }
  }

  /** How many requests the key has made beyond its limit. It changes nothing. */
  async excessOf ({ used, lockout }: Decision, claim: PolicyClaim, { growth }: Extras): Promise<number> {
    if (growth === undefined || !lockout?.blockedMs) return used - claim.rule.max
    const [tally] = await this.#store.peek([this.#tallyOf(claim)])
    return Math.max(1, tally.used)
  }

  async #prolong (refusal: PolicyDecision, { growth, ban }: Extras): Promise<Penalty> {
    const { claim, lockout } = refusal
    const refusals = growth === 1 && ban === Infinity ? 1 : await this.#count(refusal)
    const durationMs = Math.min(MAX_DURATION_MS, claim.rule.windowMs * growth! ** (refusals - 1))
    const blockedMs = lockout?.blockedMs ?? 0
    if (durationMs > blockedMs) await this.#attempt(claim, { type: 'block', durationMs })
    return { waitMs: Math.max(durationMs, blockedMs, retryAfterOf(refusal) ?? 0), isBanned: refusals > ban }
  }

  async #count ({ claim, status, lockout }: PolicyDecision): Promise<number> {
    const tally = this.#tallyOf(claim)
    const isFirst = status === 'locking' || lockout === undefined
    // Both are sent at once, so that no refusal which came with the first is wiped out by its reset.
    const [, { used }] = await Promise.all([
      isFirst && this.#attempt(tally, { type: 'reset' }),
      this.#store.adjust(tally, CHARGE)
    ])
    return isFirst ? 1 : Math.max(1, used)
  }

  /** In an outage the change is made locally, and the failure has been logged. The request is refused either way. */
  async #attempt (claim: Claim, change: Change): Promise<void> {
    await Promise.resolve(this.#store.adjust(claim, change)).catch(ignore)
  }

  #tallyOf ({ policy, rule, key }: PolicyClaim): Claim {
    if (!this.#tallies.has(policy)) {
      const name = `${policy.name} (refusals)`
      this.#tallies.set(policy, { name, algorithm: fixedWindow, onStoreError: 'fallback', keyEvicted: ignore })
    }
    if (!this.#tallyRules.has(rule)) {
      const timeWindow = Math.min(MAX_DURATION_MS, Math.max(DAY_MS, rule.windowMs * 64))
      this.#tallyRules.set(rule, createRule(fixedWindow, { max: 2 ** 31, timeWindow }))
    }
    return claimOn(this.#tallies.get(policy)!, key, this.#tallyRules.get(rule)!, 1)
  }
}

const isCountedSingly = ({ policy, cost }: PolicyClaim): boolean =>
  policy.algorithm === fixedWindow && policy.queue === undefined && cost === 1
