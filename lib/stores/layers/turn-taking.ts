import { randomBytes } from 'node:crypto'
import type { MaybePromise } from '../../../types/policy.ts'
import type { Values } from '../../algorithms/algorithm.ts'
import { createRule, type Rule } from '../../algorithms/rule.ts'
import { RENEW_MS, turns } from '../../algorithms/turns.ts'
import { andThen, attempt, ignore, isPromise } from '../../maybe-async.ts'
import { networkClock } from '../../network-clock.ts'
import { claimOn, isForSlots, keyName, NO_QUEUE, type StorePolicy, type Claim } from '../claim.ts'
import type { Call, StoreDriver } from '../store.ts'
import { withTimeout } from '../timeout.ts'
import { outcomeOf, type Decision } from '../decision.ts'
import { Watchers } from '../watchers.ts'
import { CallsUnderWay } from './calls-under-way.ts'
import { Layer } from './layer.ts'

/** A slot that is kept for another process lies idle until that hears of it, so slots change hands no more often. */
const SLOT_PATIENCE_MS = 120

/** The place of a claim on `turns` that is made for a queue's first waiter. Only such a claim joins the line. */
const FIRST_WAITER = { ...NO_QUEUE, waited: true }

/** This process's place in the line for one key. */
interface Turn {
  readonly claim: Claim
  readonly renewal: NodeJS.Timeout | undefined
}

/**
 * Keeps a process with a backlog from starving the others. A claim that would wait is sent with a claim on its key's
 * `turns`, and so leaves room for the first waiters of the processes whose turn comes before ours.
 */
export class TurnTaking extends Layer {
  readonly #id = randomBytes(6).toString('base64url')
  readonly #budgets = new WeakMap<StorePolicy, StorePolicy>()
  readonly #rules = new WeakMap<Rule, Rule>()
  readonly #watchers = new Watchers()
  /** By the name of the key that is waited for. */
  readonly #inLine = new Map<string, Turn>()
  /** The calls that may join or leave a line. */
  readonly #underWay = new CallsUnderWay()
  readonly #longestCloseMs: number

  constructor (inner: StoreDriver, timeoutMs: number) {
    super(inner)
    this.#longestCloseMs = Math.min(timeoutMs, RENEW_MS)
  }

  override acquire (claims: readonly Claim[], call?: Call): MaybePromise<Decision[]> {
    if (!claims.some(takesTurns)) return this.inner.acquire(claims, call)
    const decisions = this.#acquireInTurn(claims, call)
    return claims[0].place.waited ? this.#track(decisions) : decisions
  }

  override watch (claim: Claim, wake: () => void): () => void {
    const name = keyName(claim)
    // A process that leaves the line frees the room that was kept for it.
    const unwatchers = [claim, this.#turnsOf(claim)].map(watched => this.inner.watch(watched, wake))
    this.#watchers.add(name, wake)
    return () => {
      for (const unwatch of unwatchers) unwatch()
      this.#watchers.delete(name, wake)
      this.#leaveIfUnwatched(name)
    }
  }

  /** Leaves the lines before the user closes the store's client. If that takes long, the turns lapse by themselves. */
  override async close (): Promise<void> {
    if (!this.#underWay.isEmpty) await withTimeout(this.#allAnswered(), this.#longestCloseMs, ignore)
    await this.inner.close()
  }

  /** The answer to a retry may start a call that leaves the line. */
  async #allAnswered (): Promise<void> {
    while (!this.#underWay.isEmpty) await this.#underWay.ended()
  }

  #track<Result> (answer: MaybePromise<Result>): MaybePromise<Result> {
    if (isPromise(answer)) this.#underWay.add(answer)
    return answer
  }

  #acquireInTurn (claims: readonly Claim[], call: Call | undefined): MaybePromise<Decision[]> {
    const withTurns = claims.flatMap(claim => takesTurns(claim) ? [this.#turnsOf(claim), claim] : claim)
    return andThen(this.inner.acquire(withTurns, call), decisions => {
      const outcome = outcomeOf(decisions)
      decisions.forEach(({ claim }, index) => {
        if (claim.place !== FIRST_WAITER) return
        const name = keyName(withTurns[index + 1])
        const decision = decisions[index + 1]
        // Room that another policy keeps the waiter from using goes to the next process.
        if (decision.status === 'fits' && outcome !== 'admitted') return this.#leave(name)
        this.#forget(name)
        if (outcome !== 'admitted') this.#inLine.set(name, { claim, renewal: this.#renewal(name, decision) })
        this.#leaveIfUnwatched(name)
      })
      return decisions.filter(({ claim }) => claim.rule.algorithm !== turns)
    })
  }

  /** Wakes a queue that would sleep past the end of its turn. Those who wait for slots are polled anyway. */
  #renewal (name: string, { waitMs }: Decision): NodeJS.Timeout | undefined {
    if (waitMs <= RENEW_MS || waitMs === Infinity) return undefined
    return networkClock.setTimeout(() => this.#watchers.wake(name), RENEW_MS).unref()
  }

  #forget (name: string): void {
    networkClock.clearTimeout(this.#inLine.get(name)?.renewal)
    this.#inLine.delete(name)
  }

  #leaveIfUnwatched (name: string): void {
    if (!this.#watchers.has(name)) this.#leave(name)
  }

  /** If this fails, the turn lapses by itself. */
  #leave (name: string): void {
    const claim = this.#inLine.get(name)?.claim
    if (claim === undefined) return
    this.#forget(name)
    attempt(() => this.#track(this.inner.adjust(claim, { type: 'release', amount: 0 })), ignore)
  }

  #turnsOf (claim: Claim): Claim {
    const { policy, key, rule, place } = claim
    if (!this.#budgets.has(policy)) {
      const { name, onStoreError } = policy
      this.#budgets.set(policy, { name, algorithm: turns, onStoreError, keyEvicted: ignore })
    }
    if (!this.#rules.has(rule)) {
      // With the same `max`, the two stay side by side where claims are sorted by it.
      const values = { max: rule.max, id: this.#id, patienceMs: isForSlots(claim) ? SLOT_PATIENCE_MS : 0 }
      this.#rules.set(rule, createRule(turns, values as Values))
    }
    const own = claimOn(this.#budgets.get(policy)!, key, this.#rules.get(rule)!)
    return place.isOwnQueue ? { ...own, place: FIRST_WAITER } : own
  }
}

/**
 * A newcomer yields only for slots, which a caller can release and take again without ever waiting. A leaky bucket's
 * tickets already order the processes.
 */
function takesTurns (claim: Claim): boolean {
  const { place, cost, dryRun, rule } = claim
  return place.mayWait && !place.behind && !dryRun && cost > 0 &&
    (isForSlots(claim) || (place.waited && rule.algorithm.queue === undefined))
}
