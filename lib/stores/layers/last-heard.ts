import { clear, type DatedCharge, type Heard } from '../../algorithms/algorithm.ts'
import { createRule, type Rule } from '../../algorithms/rule.ts'
import { shareOf } from '../../numbers.ts'
import { needsOwner, type StorePolicy, type Claim } from '../claim.ts'
import { conclude, type Entry } from '../decide.ts'
import { Counters, DEFAULT_MAX_KEYS } from '../memory/counters.ts'
import type { Change } from '../store.ts'
import { isRefusal, type LockoutLeft, type Decision } from '../decision.ts'

/**
 * A copy in memory of what a shared store last said of each key, cut down to this process's share. In an outage
 * it goes on counting from there. It is as bounded as any memory store, and keeps the heaviest keys.
 */
export class LastHeard {
  readonly #counters: Counters
  readonly #share: number
  readonly #sharedRules = new WeakMap<Rule, Rule>()
  #latestCallHeard = 0

  constructor (share: number, onEvicted: (policy: StorePolicy, key: string) => void, maxKeys = DEFAULT_MAX_KEYS) {
    this.#counters = new Counters(maxKeys, onEvicted)
    this.#share = share
  }

  /**
   * Replaces the key's count, so the decision must include all that was charged here. Calls are numbered as they are
   * sent. An answer that comes after that of a later call may lack its charge, and so does not lower the count.
   */
  learn (decision: Decision, callNumber: number, spent = 0): void {
    const { claim, status, used } = decision
    if (callNumber >= this.#latestCallHeard) this.#latestCallHeard = callNumber
    else if (!needsOwner(claim) && used < this.peek(claim).used) return
    if (status === 'never') return
    const heard = heardOf(decision, spent, this.#shareFor(claim.policy))
    this.#counters.rewrite(this.#onShare(claim, 0),
      (onShare, entry, now) => resume(entry, onShare, heard, decision, now))
  }

  /** Takes in a change that the store has confirmed, and wakes this process's waiters. */
  follow (decision: Decision, change: Change, includesAllCharges: boolean, callNumber: number): void {
    const hasFigures = 'amount' in change || change.type === 'renew'
    if (!hasFigures || (change.type === 'charge' && !includesAllCharges)) {
      this.adjust(decision.claim, change)
      return
    }
    if (includesAllCharges) this.learn(decision, callNumber, change.type === 'charge' ? change.amount : 0)
    if (change.type !== 'renew') this.#counters.wake(decision.claim)
  }

  acquire (claims: readonly Claim[]): Decision[] {
    const decisions = this.#counters.acquire(claims.map(claim => this.#onShare(withoutLead(claim))))
    return decisions.map((decision, index) => this.#asFallback(decision, claims[index]))
  }

  peek (claim: Claim): Decision {
    return this.#asFallback(this.#counters.peek([this.#onShare(claim)])[0], claim)
  }

  adjust (claim: Claim, change: Change): Decision {
    return this.#asFallback(this.#counters.adjust(this.#onShare(claim), change), claim)
  }

  /** The key's latest charges, up to `amount`, with their times. Those that have expired are left out. */
  latestCharges (asked: Claim, amount: number): DatedCharge[] {
    const status = this.#counters.wasRefused(asked) ? 'refused' : 'fits'
    let charges: DatedCharge[] = []
    this.#counters.rewrite(this.#onShare(asked), (claim, entry, now) => {
      const { rule, rule: { algorithm } } = claim
      algorithm.advance(entry, claim, now, entry.lockout?.pausedUntil ?? 0)
      charges = algorithm.latestCharges!(entry, rule, amount, now)
      entry.status = status
      return conclude(claim, entry, now)
    })
    return charges
  }

  /** The store's last refusal of this key, until its wait is over. One without a known wait does not stand. */
  standingRefusal (claim: Claim): Decision | undefined {
    if (!this.#counters.wasRefused(claim)) return undefined
    // A peek costs 0, which would always fit.
    const decision = this.peek({ ...claim, cost: claim.cost || 1 })
    const stands = decision.status === 'never' || (decision.status !== 'fits' && decision.waitMs !== Infinity)
    return stands ? { ...decision, claim } : undefined
  }

  watch (claim: Claim, wake: () => void): () => void {
    return this.#counters.watch(claim, wake)
  }

  /** `'allow'` and `'reject'` count nothing here. They keep the store's own figures, for `standingRefusal`. */
  #shareFor ({ onStoreError }: StorePolicy): number {
    return onStoreError === 'fallback' ? this.#share : 1
  }

  /** The claim with its rule cut to the share. A cost above the share but within the limit fits on an unused key. */
  #onShare (claim: Claim, cost = claim.cost): Claim {
    const share = this.#shareFor(claim.policy)
    if (share === 1) return claim
    let rule = this.#sharedRules.get(claim.rule)
    if (rule === undefined) this.#sharedRules.set(claim.rule, rule = ruleOnShare(claim.rule, share))
    if (cost > rule.largestCost && cost <= claim.rule.largestCost) {
      const max = rule.algorithm.queue === undefined ? cost : rule.max
      rule = { ...rule, max, largestCost: cost, ceiling: undefined }
    }
    return { ...claim, rule }
  }

  #asFallback (decision: Decision, claim: Claim): Decision {
    const used = Math.round(decision.used * (totalOf(claim.rule) / totalOf(decision.claim.rule) || 1))
    return { ...decision, claim, used, source: 'fallback' }
  }
}

/** Books no turn: a debt fills a key only to its limit, so the store would not hear of the turn, and book it again. */
const withoutLead = (claim: Claim): Claim =>
  claim.place.leadMs === 0 ? claim : { ...claim, place: { ...claim.place, leadMs: 0 } }

/** What `used` counts towards. */
const totalOf = ({ max, ceiling = max }: Rule): number => ceiling

function ruleOnShare ({ algorithm, values, lockout }: Rule, share: number): Rule {
  const max = shareOf(values.max, share)
  return createRule(algorithm, { ...values, max, refill: values.refill && shareOf(values.refill, share) }, lockout)
}

function resume (entry: Entry, claim: Claim, heard: Heard, { lockout, status }: Decision, now: number): Decision {
  const { algorithm } = claim.rule
  algorithm.advance(entry, claim, now, 0)
  // A share may round the count down to 0. The owner's own slots, or a leaky bucket's pace, still count then.
  if (heard.used > 0 || needsOwner(claim)) algorithm.resume(entry, claim, heard, now)
  else clear(entry)

  entry.lockout = lockout && lockoutOf(lockout, now)
  entry.status = isRefusal(status) ? 'refused' : 'fits'
  entry.changed = true
  return conclude(claim, entry, now)
}

function lockoutOf ({ blockedMs, pausedMs }: LockoutLeft, now: number): Entry['lockout'] {
  const [until, pausedUntil] = [now + blockedMs, now + pausedMs]
  return { strikes: 0, lengthMs: 0, until, pausedUntil, forgetAt: Math.max(until, pausedUntil) }
}

const usedOfShare = (used: number, rule: Rule, share: number): number =>
  share === 1 ? used : shareOf(totalOf(rule), share) - shareOf(totalOf(rule) - used, share)

function heardOf (decision: Decision, spent: number, share: number): Heard {
  const { claim: { rule, place }, status, used, own, resetMs, waitMs, lockout } = decision
  const isPlainRefusal = status === 'refused' && lockout === undefined && !place.behind && place.demand === 0
  return {
    used: usedOfShare(used, rule, share),
    usedBefore: usedOfShare(used - spent, rule, share),
    own,
    lifetimeMs: lockout?.lifetimeMs ?? resetMs,
    waitMs: isPlainRefusal && share === 1 ? waitMs : undefined
  }
}
