import { randomBytes } from 'node:crypto'
import type { Logger } from '../../types/options.ts'
import type { MaybePromise, RefusalReason } from '../../types/policy.ts'
import type { RedisClient } from '../../types/store.ts'
import { andThen, ignore, isPromise } from '../maybe-async.ts'
import { FailoverStore } from '../stores/failover/failover-store.ts'
import { MemoryStore } from '../stores/memory/memory-store.ts'
import { RedisStore } from '../stores/redis/redis-store.ts'
import { followUp, SharedStore, Store, undoing, type Action, type Claim, type Verdict } from '../stores/store.ts'
import type { Bid } from './bid.ts'
import { Monitor } from './monitor.ts'
import { mustWait, REASONS, refusalBy, type Outcome } from './outcome.ts'
import { Renewals } from './renewals.ts'
import { Waiter, type WhenGone } from './waiter.ts'
import { WaitingRoom } from './waiting-room.ts'

export interface EngineOptions {
  readonly store?: string | Store
  readonly redis?: RedisClient | null
  readonly maxWaiting?: number
  readonly logger?: Logger
}

const PROCESS_ID = randomBytes(6).toString('base64url')
let idsMade = 0

const overLimit = (): RefusalReason => 'limit'
const queueFull = (): RefusalReason => 'queue-full'

/** Admits a request's bids, all or nothing, and looks after what they hold. Knows no HTTP. */
export class Engine {
  readonly monitor: Monitor
  readonly room: WaitingRoom
  readonly #store: Store
  readonly #renewals = new Renewals(bid => { this.adjustQuietly('charge', followUp(bid, bid.verdict)) })

  constructor ({ store, redis, maxWaiting = 10_000, logger }: EngineOptions) {
    const chosen = store instanceof Store ? store : redis ? new RedisStore({ client: redis }) : new MemoryStore()
    this.monitor = new Monitor(logger)
    this.#store = chosen instanceof SharedStore ? this.#withFailover(chosen) : chosen
    this.room = new WaitingRoom(this.#store, maxWaiting)
  }

  /** Without `whenGone` it never waits. It is synchronous as long as the store is and nobody waits. */
  admit<Own extends Bid> (bids: readonly Own[], whenGone?: WhenGone): MaybePromise<Outcome<Own>> {
    if (bids.length === 0) return undefined
    this.prepare(bids, whenGone !== undefined)
    const verdicts = this.#store.run('acquire', bids)
    return (isPromise(verdicts) ? verdicts.then(heard => this.#proceed(bids, heard, whenGone)) : this.#proceed(bids, verdicts, whenGone)) as MaybePromise<Outcome<Own>>
  }

  /** Readies bids for one call to the store. */
  prepare (bids: readonly Bid[], mayWait: boolean): void {
    for (const bid of bids) {
      const { leases, line } = bid.rule.algorithm
      // A ticket lasts for the whole wait. A lease is named anew for each try, in case an earlier one is being undone.
      if (leases || (line && bid.id === '')) bid.id = PROCESS_ID + (idsMade++).toString(36)
      if (bid.policy.queue !== undefined) this.room.brief(bid, mayWait)
    }
  }

  /** Asks the store again for bids that were told to wait. */
  ask (bids: readonly Bid[]): MaybePromise<void> {
    const verdicts = this.#store.run('acquire', bids)
    return isPromise(verdicts) ? verdicts.then(heard => record(bids, heard)) : record(bids, verdicts)
  }

  /** Acts on final verdicts. `whyNotWaiting` gives the reason where a policy with a queue refuses. */
  conclude (bids: readonly Bid[], waitedMs: number, whyNotWaiting: (bid: Bid) => RefusalReason): Outcome {
    let violated: Bid[] | undefined
    for (const bid of bids) {
      const reason = bid.verdict.status === 'fits' ? undefined : REASONS[bid.verdict.status]
      bid.reason = reason === 'limit' && bid.policy.queue !== undefined ? whyNotWaiting(bid) : reason
      if (reason !== undefined && !bid.policy.dryRun) (violated ??= []).push(bid)
    }
    for (const bid of bids) {
      if (bid.reason !== undefined) this.monitor.rejected(bid)
      else if (violated === undefined) this.#grant(bid, waitedMs)
    }
    return violated && refusalBy(violated)
  }

  /** Gives back a bid's charge or its slot, once. */
  giveBack (bid: Bid): MaybePromise<void> {
    if (!bid.charged) return
    bid.charged = false
    if (bid.cost === 0) return
    if (!bid.rule.algorithm.leases) return this.#refund(bid, bid.cost)
    bid.policy.stats.inFlight -= bid.cost
    this.#renewals.stop(bid)
    return this.adjustQuietly('release', followUp(bid, bid.verdict))
  }

  /** Corrects the charge of an admitted bid. */
  settle (bid: Bid, actualCost: number): MaybePromise<void> {
    const difference = actualCost - bid.cost
    if (!bid.charged || difference === 0) return
    bid.cost = actualCost
    if (difference < 0) return this.#refund(bid, -difference)
    const verdicts = this.#store.run('charge', [followUp(bid, bid.verdict, difference)])
    const timeOf = ([verdict = bid.verdict]: Verdict[]): number => verdict.at
    const at = isPromise(verdicts) ? verdicts.then(timeOf, () => undefined) : timeOf(verdicts)
    bid.surcharges = [{ cost: difference, at }, ...bid.surcharges ?? []]
    return andThen(at, ignore)
  }

  /** Forgets the charges and the lockout of a bid's key. */
  reset (bid: Bid): MaybePromise<void> {
    // Its own charge is gone with the rest, so a later refund of it would be taken from others.
    if (!bid.rule.algorithm.leases) bid.charged = false
    return this.adjustQuietly('reset', { ...followUp(bid, bid.verdict), source: 'store' })
  }

  /** Takes back what the store granted to a request that was no longer there to hear of it. */
  undo (bids: readonly Bid[]): void {
    for (const [action, claim] of undoing(bids, bids.map(({ verdict }) => verdict))) this.adjustQuietly(action, claim)
  }

  peek (claim: Claim): MaybePromise<Verdict[]> {
    return this.#store.run('peek', [claim])
  }

  /** Rejects if a shared store did not take the change. */
  adjust (action: Action, claim: Claim): MaybePromise<void> {
    const done = this.#store.run(action, [claim])
    // The memory store wakes the waiters itself.
    if (isPromise(done)) return done.then(() => this.room.lineOf(claim)?.serve())
  }

  /** For changes that no caller could make again. The failure has been counted and logged. */
  adjustQuietly (action: Action, claim: Claim): MaybePromise<void> {
    return this.adjust(action, claim)?.then(undefined, ignore)
  }

  async close (): Promise<void> {
    this.room.close()
    this.#renewals.stopAll()
    if (this.#store instanceof FailoverStore) await this.#store.close()
  }

  #proceed (bids: readonly Bid[], verdicts: Verdict[], whenGone: WhenGone | undefined): MaybePromise<Outcome> {
    record(bids, verdicts)
    if (whenGone === undefined) return this.conclude(bids, 0, overLimit)
    return mustWait(bids) ? new Waiter(this, bids, whenGone).outcome : this.conclude(bids, 0, queueFull)
  }

  #grant (bid: Bid, waitedMs: number): void {
    bid.charged = true
    if (bid.rule.algorithm.leases && bid.cost > 0) {
      bid.policy.stats.inFlight += bid.cost
      if (this.#store instanceof FailoverStore && bid.verdict.source === 'store') this.#renewals.start(bid)
    }
    this.monitor.allowed(bid, waitedMs)
  }

  /** The latest part first, and each from the window that it was charged to. */
  #refund (bid: Bid, amount: number): MaybePromise<void> {
    const parts = [...bid.surcharges ?? [], { cost: amount, at: bid.verdict.at }]
    const refunds = parts.map(part => {
      const cost = Math.min(amount, part.cost)
      part.cost -= cost
      amount -= cost
      if (cost === 0) return undefined
      return andThen(part.at, spentAt => spentAt === undefined
        ? undefined
        : this.adjustQuietly('refund', { ...followUp(bid, bid.verdict, cost), spentAt }))
    })
    if (refunds.some(isPromise)) return Promise.all(refunds).then(ignore)
  }

  #withFailover (shared: SharedStore): FailoverStore {
    return new FailoverStore(shared, {
      failed: (claims, unreadable) => this.monitor.storeFailed(claims.map(({ policy }) => policy.name), unreadable),
      down: error => {
        this.monitor.storeDown(error)
        this.room.serveAll()
      },
      up: downMs => {
        this.#renewals.renewAll()
        this.monitor.storeUp(downMs)
        this.room.serveAll()
      }
    })
  }
}

function record (bids: readonly Bid[], verdicts: readonly Verdict[]): void {
  for (let index = 0; index < bids.length; index++) bids[index].verdict = verdicts[index]
}
