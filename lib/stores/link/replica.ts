import { isRate, type DatedCharge, type Rate } from '../../algorithms/algorithm.ts'
import { setLine } from '../../algorithms/line.ts'
import type { Lockout } from '../../algorithms/lockout.ts'
import { tokenBucket } from '../../algorithms/token-bucket.ts'
import { clamp, shareOf, withoutNoise } from '../../numbers.ts'
import { isForSlots, keyName, type Claim, type StorePolicy } from '../claim.ts'
import { acquire, adjust, advance, peek, setHeld, type Entry, type Stored } from '../decide.ts'
import { outcomeOf, spends, uncounted, type Decision } from '../decision.ts'
import { Clock } from '../memory/clock.ts'
import { Counters, DEFAULT_MAX_KEYS } from '../memory/counters.ts'
import type { Owners } from '../owners.ts'
import type { NumberedSync, Operation, Writer } from '../shared-store.ts'
import { Unsynced } from './unsynced.ts'

/** Each key that is decided checks this many records for removal, so that no timer is needed. */
const SWEPT_PER_KEY = 2

/** An operation that the store has not decided. */
export type Failed = Pick<Operation, 'action' | 'claims' | 'batch' | 'hasRun'>

interface ReplicaHost {
  readonly owners: Owners
  readonly writer: Writer
  fleetSize (): number
  evicted: (policy: StorePolicy, key: string) => void
}

/**
 * The state that the store last gave for each key, on the store's clock. While the store does not answer, it decides
 * from there, and keeps what the store must be told. It is as bounded as a memory store, and keeps the heaviest keys.
 */
export class Replica {
  readonly counters
  readonly clock = new Clock()
  /** `now` is the store's time, which its calendars go by. */
  readonly ahead = 0
  readonly unsynced = new Map<string, Unsynced>()
  /** The store's clock less ours, once the store has answered. */
  offset: number | undefined
  readonly #host
  #latestBatch = 0
  #swept = this.unsynced.values()

  constructor (host: ReplicaHost) {
    this.#host = host
    this.counters = new Counters(this, DEFAULT_MAX_KEYS, host.evicted)
  }

  now (): number {
    return this.clock.now() + (this.offset ?? 0)
  }

  /** The store read its clock between `askedAt`, on our `clock`, and now. A late reply must not set ours back. */
  setClock (storeTime: number, askedAt: number): void {
    const offset = clamp(this.offset ?? 0, storeTime - this.clock.now(), storeTime - askedAt)
    // All that was decided before the store's first answer is dated by our own clock.
    if (this.offset === undefined && offset !== 0) for (const each of this.unsynced.values()) this.syncOf(each, offset)
    this.offset = offset
  }

  /** Takes the states from an answer. An admission's that a later one has overtaken, as in a pool, lowers no count. */
  learn ({ action, batch }: Operation, decisions: readonly Decision[], states: readonly Stored[]): void {
    const isLate = action === 'acquire' && batch < this.#latestBatch
    this.#latestBatch = Math.max(this.#latestBatch, batch)
    decisions.forEach((decision, index) => {
      if (isLate && decision.used < this.#peek(decision.claim).used) return
      const isAdmission = action === 'acquire' && decision.status === 'fits'
      this.counters.put(isAdmission ? decision : this.#standing(decision), states[index])
    })
  }

  /** With `isKept`, the replica decides the claim's key from now on. A `doubted` batch may have changed it. */
  recordOf (claim: Claim, doubted = 0, isKept = true): Unsynced {
    const weight = claim.policy.onStoreError === 'fallback' ? this.#host.fleetSize() : 1
    const record = this.unsynced.get(keyName(claim)) ?? new Unsynced(claim, weight)
    if (!isKept) return record
    this.unsynced.set(keyName(record.claim), record)
    record.hasChanged = true
    if (doubted > 0) record.doubted.add(doubted)
    return record
  }

  /** Decides in the store's place, as each policy's `onStoreError` says. */
  decide ({ action, claims, batch }: Failed, isKept: boolean): Decision[] {
    const change = typeof action === 'object' ? action : undefined
    const records = new Map(claims.map(claim => {
      const record = this.recordOf(claim, batch, isKept)
      if (action === 'acquire' || (change !== undefined && 'amount' in change)) record.follow(claim)
      return [claim, record]
    }))
    const fixed = claims.map(claim => change === undefined ? this.#fixedDecision(claim) : undefined)
    const counted = claims.filter((_, index) => fixed[index] === undefined)
    const mayCharge = action === 'acquire' && outcomeOf(fixed.filter(each => each !== undefined)) === 'admitted'

    const own = this.counters.edit(counted, (entries, now) => {
      const onShare = counted.map((claim, index) => shareIn(entries[index], claim, records.get(claim)!, now))
      const lockouts = entries.map(({ lockout }) => lockout)
      const local = change && records.get(claims[0])!.changed(change, batch, entries[0], now)
      const decisions = local === undefined
        ? (mayCharge ? acquire : peek)(onShare, entries, now)
        : [this.#standing(adjust(onShare[0], local, entries[0], now))]
      return decisions.map((decision, index): Decision => {
        const claim = counted[index]
        const record = records.get(claim)!
        record.hasLockout ||= entries[index].lockout !== lockouts[index]
        if (mayCharge && spends(claim, decision.status, outcomeOf(decisions))) record.admitted(decision)
        return {
          ...decision,
          claim,
          remaining: Math.floor(decision.remaining),
          used: Math.round(decision.used),
          source: 'fallback',
          synced: record.next
        }
      })
    })
    this.#sweep(claims.length)
    return fixed.map(decision => decision ?? own.shift()!)
  }

  syncOf (unsynced: Unsynced, skewMs = 0): NumberedSync {
    const { owners, writer } = this.#host
    const { sync, claim, next } = unsynced
    next.at = this.now() + skewMs
    if (sync) return sync
    unsynced.bucket = claim.rule.algorithm === tokenBucket && this.counters.read(claim)
    return unsynced.seal(writer.batches, owners.find(claim)?.held ?? 0, skewMs, ...this.#untold(unsynced, skewMs))
  }

  /** The store has made the key's sync. Gives whether that was all, so that the store decides the key again. */
  synced (unsynced: Unsynced, state?: Entry): boolean {
    const { sent, bucket, claim, weight } = unsynced
    sent.cut = state?.cut ?? 0
    const run = state?.firstRun ?? state
    sent.incarnation = run?.incarnation
    if (bucket && run) {
      const { since: chargedAt, incarnation } = run
      advance(claim, bucket, chargedAt - sent.skewMs)
      sent.restate = (amount, receipt) => {
        const { used } = bucket
        ;(tokenBucket as Rate).refund(bucket, claim.rule, amount * weight, receipt.chargedAt, 0)
        const restated = { ...receipt, chargedAt, incarnation, synced: undefined }
        return { amount: (used - bucket.used) / weight, receipt: restated }
      }
    }
    unsynced.sync = unsynced.overdue = undefined
    return !unsynced.hasChanged && this.unsynced.delete(keyName(claim))
  }

  /** Drops the record of a key if the store would learn nothing from it, and gives whether it is gone. */
  dropIfEmpty (unsynced: Unsynced): boolean {
    const { sync, overdue, hasHeld, doubted, refunds, claim } = unsynced
    if (this.unsynced.get(keyName(claim)) !== unsynced) return true
    if (sync || overdue || hasHeld || doubted.size + refunds.length > 0 || this.#host.owners.find(claim)) return false
    const [charges, lockout] = this.#untold(unsynced, 0)
    if (charges.length > 0 || lockout) return false
    // The store never hears of these charges, so it must not hear of their refunds.
    unsynced.next.cut = unsynced.charged
    return this.unsynced.delete(keyName(claim))
  }

  /** What time has not given back of our charges, and the lockout if we have changed it. */
  #untold ({ claim, weight, charged, hasLockout }: Unsynced, skewMs: number): [DatedCharge[], Lockout | undefined] {
    const { rule, rule: { algorithm } } = claim
    const entry = this.counters.read(claim)
    const lockout = hasLockout && entry.lockout ? { ...entry.lockout } : undefined
    for (const time of ['lockedUntil', 'pausedUntil', 'forgetAt'] as const) if (lockout?.[time]) lockout[time] += skewMs
    if (charged === 0 || !isRate(algorithm)) return [[], lockout]
    advance(claim, entry, this.now())
    // Only a bucket, which drains smoothly, holds fractions.
    const rounded = algorithm.startIn === undefined ? Math.round : withoutNoise
    const charges = algorithm.latestCharges(entry, rule, charged * weight)
    // Our clock may have jumped ahead in the outage, and later charges must not queue behind a date in the future.
    const dated = (at: number) => Math.min(at, this.now()) + skewMs
    let total = 0
    // The running total is rounded, since small charges would each come to nothing.
    const own = (amount: number) => rounded((total += amount) / weight) - rounded((total - amount) / weight)
    return [charges.map(([at, amount, ahead = 0]) => [dated(at), own(amount), ahead]), lockout]
  }

  /** `'allow'` and `'reject'` count nothing, but a client that the store has refused stays refused. */
  #fixedDecision (claim: Claim): Decision | undefined {
    const { onStoreError } = claim.policy
    if (onStoreError === 'fallback') return undefined
    // A peek costs 0, which would always fit. A refusal without a known end does not stand.
    const known = this.counters.wasRefused(claim) ? this.#peek({ ...claim, cost: claim.cost || 1 }) : undefined
    if (known !== undefined && known.status !== 'fits' && (known.waitMs < Infinity || known.status === 'never')) {
      // A dry run's request goes on, and must not give back a charge that was never made.
      return { ...known, claim, source: claim.dryRun ? 'nobody' : 'fallback' }
    }
    return uncounted(claim, onStoreError === 'reject' && !claim.dryRun ? 'unavailable' : 'fits')
  }

  /** Only an admission ends a standing refusal. */
  #standing (decision: Decision): Decision {
    return this.counters.wasRefused(decision.claim) ? { ...decision, status: 'refused' } : decision
  }

  #peek (claim: Claim): Decision {
    return this.counters.peek([claim])[0]
  }

  #sweep (keys: number): void {
    for (let count = 0; count < keys * SWEPT_PER_KEY; count++) {
      const { value } = this.#swept.next()
      if (value === undefined) this.#swept = this.unsynced.values()
      else this.dropIfEmpty(value)
    }
  }
}

/** Makes an entry this process's own, and gives the claim on its share. */
function shareIn (entry: Entry, claim: Claim, { weight, held }: Unsynced, now: number): Claim {
  const { rule, rule: { max, ceiling = max }, owner, place } = claim
  entry.weight = isForSlots(claim) ? 1 : weight
  // The waiters of other processes have shares of their own.
  setLine(entry, [])
  setHeld(claim, entry, now)
  // Nothing is reserved ahead: a sync fills a key only to its limit, so the store would grant the same time again.
  if (!isForSlots(claim)) return { ...claim, place: { ...place, leadMs: 0 } }
  const free = Math.max(0, ceiling - (entry.used - owner.held) - held)
  return { ...claim, rule: { ...rule, max: Math.min(max, Math.max(1, held + shareOf(free, 1 / weight))), ceiling } }
}
