import { isRate, type DatedCharge } from '../../algorithms/algorithm.ts'
import { setLine } from '../../algorithms/line.ts'
import { shareOf, withoutNoise } from '../../numbers.ts'
import { bare, isForSlots, keyName, needsOwner, type Claim, type StoredKey } from '../claim.ts'
import { acquire, adjust, advance, peek, setHeld, type Entry, type Stored } from '../decide.ts'
import { isRefusal, outcomeOf, spends, uncounted, type Decision } from '../decision.ts'
import { Clock } from '../memory/clock.ts'
import { Counters, DEFAULT_MAX_KEYS } from '../memory/counters.ts'
import type { NumberedSync, Operation } from '../shared-store.ts'
import type { Change } from '../store.ts'

/** Further refunds of a key join the last. */
const MAX_REFUNDS = 256
/** Each key that becomes unsynced checks this many others for removal, so that no timer is needed. */
const SWEPT_PER_KEY = 2
/** A smaller difference between our clock and the store's may be the time that an answer took. */
const NOTABLE_SKEW_MS = 100

/** What the store has yet to hear of one key. For as long as this exists, the replica decides that key. */
export class Unsynced {
  claim: Claim
  /** How many times each of our admissions counts, which leaves the other processes their shares. */
  readonly weight: number
  /** The leases or tickets that this process held at first. */
  readonly held: number
  /** A sync that has been sent. It stays the same until it is answered, so that the store can tell a repeat. */
  sync: NumberedSync | undefined
  /** Resolves once the sync in flight has ended, with the error if it failed. */
  syncing: Promise<Error | undefined> | undefined
  /** All that has happened since `sync` was made. */
  changes: Changes | undefined

  constructor (claim: Claim, weight: number, held: number) {
    this.claim = bare(claim)
    this.weight = weight
    this.held = held
  }
}

class Changes {
  /** The replica knows when these charges were made, and which of them time has given back. */
  charged = 0
  /** The part of `charged` that may pass the limit. */
  overdraft = 0
  hasLockout = false
  readonly doubted = new Set<number>()
  readonly refunds: Array<NumberedSync['refunds'][number]> = []
  readonly since: number

  constructor (since: number) {
    this.since = since
  }
}

/**
 * The state that the store last gave for each key, on the store's clock. While the store does not answer, it decides
 * from there, and keeps what the store must be told. It is as bounded as a memory store, and keeps the heaviest keys.
 */
export class Replica {
  readonly counters: Counters
  readonly unsynced = new Map<string, Unsynced>()
  readonly #fleetSize: () => number
  readonly #clock = new Clock()
  /** The store's clock less ours, once the store has answered. */
  #offset: number | undefined
  #latestBatch = 0
  #swept = this.unsynced.values()

  /** `onEvicted` hears whether charges were lost. */
  constructor (fleetSize: () => number, onEvicted: (key: StoredKey, isLoss: boolean) => void, maxKeys = DEFAULT_MAX_KEYS) {
    this.#fleetSize = fleetSize
    this.counters = new Counters({ now: () => this.#now }, maxKeys, (policy, key) =>
      onEvicted({ policy, key }, (this.unsynced.get(keyName({ policy, key }))?.changes?.charged ?? 0) > 0))
  }

  get #now (): number {
    return this.#clock.now() + (this.#offset ?? 0)
  }

  get hasClock (): boolean {
    return this.#offset !== undefined
  }

  /** Gives by how much all that was decided until now was dated wrongly, where the store had never answered. */
  skewAt (storeTime: number): number {
    const skewMs = this.hasClock ? 0 : storeTime - this.#now
    return Math.abs(skewMs) > NOTABLE_SKEW_MS ? skewMs : 0
  }

  setClock (storeTime: number): void {
    this.#offset = storeTime - this.#clock.now()
  }

  /** Takes the states from an answer. One that a later batch's has overtaken, as in a pool, lowers no count. */
  learn (decisions: readonly Decision[], states: readonly Stored[], batch: number): void {
    const isLatest = batch >= this.#latestBatch
    if (isLatest) this.#latestBatch = batch
    for (let index = 0; index < decisions.length; index++) {
      const decision = decisions[index]
      if (isLatest || decision.used >= this.counters.peek([decision.claim])[0].used) this.counters.put(decision, states[index])
    }
  }

  /** From now on the replica decides the claim's key. */
  open (claim: Claim, held = claim.owner.held): Unsynced {
    let unsynced = this.unsynced.get(keyName(claim))
    if (unsynced === undefined) {
      this.#sweep()
      unsynced = this.#unsyncedFor(claim, held)
      this.unsynced.set(keyName(unsynced.claim), unsynced)
    }
    unsynced.changes ??= new Changes(this.#now)
    return unsynced
  }

  /** Decides in the store's place, as each policy's `onStoreError` says. Without `isKept` the store never hears of it. */
  decide ({ action, claims, batch }: Pick<Operation, 'action' | 'claims' | 'batch'>, isKept: boolean): Decision[] {
    const released = typeof action === 'object' && action.type === 'release' ? action.amount : 0
    const records = claims.map(claim => isKept && action !== 'peek'
      ? this.open(claim, claim.owner.held + released)
      : this.unsynced.get(keyName(claim)) ?? this.#unsyncedFor(claim, claim.owner.held))
    const fixed = claims.map(claim => typeof action === 'string' ? this.#fixedDecision(claim) : undefined)
    const counted = claims.flatMap((_, index) => fixed[index] === undefined ? index : [])

    const asked = counted.map(index => claims[index])
    const own = this.counters.edit(asked, (entries, now) => {
      const onShare = asked.map((claim, at) => prepare(claim, entries[at], records[counted[at]], now))
      const lockouts = entries.map(({ lockout }) => lockout)
      const mayCharge = action === 'acquire' && outcomeOf(fixed.filter(each => each !== undefined)) === 'admitted'
      const decisions = typeof action === 'object'
        ? [change(onShare[0], action, entries[0], isKept ? records[0].changes : undefined, batch, now)]
        : (mayCharge ? acquire : peek)(onShare, entries, now)
      return decisions.map((decision, at) => {
        const { claim, status, remaining, used } = decision
        const { changes } = records[counted[at]]
        if (isKept && action !== 'peek') {
          changes!.hasLockout ||= entries[at].lockout !== lockouts[at]
          if (mayCharge && !isForSlots(claim) && spends(claim, status, outcomeOf(decisions))) admit(changes!, decision)
        }
        return { ...decision, claim: asked[at], remaining: Math.floor(remaining), used: Math.round(used), source: 'fallback' }
      })
    })

    records.forEach((record, index) => {
      if (!isKept || action === 'peek') return
      if (batch > 0) record.changes!.doubted.add(batch)
      // The others come without a request, so their rule may not be the key's own.
      if (action === 'acquire' || 'amount' in action) record.claim = bare(claims[index])
    })
    return fixed.map(decision => decision ?? own.shift()!)
  }

  /** The sync to send for a key. `held` is its leases or tickets, and `after` the number of the last batch sent. */
  syncOf (unsynced: Unsynced, held: number, after: number, skewMs = 0): NumberedSync {
    if (unsynced.sync !== undefined) return unsynced.sync
    const { charged, overdraft, hasLockout, doubted, refunds } = unsynced.changes!
    const { charges, lockout } = this.#read(unsynced, charged)
    const late = (time: number): number => time && time + skewMs
    unsynced.changes = undefined
    return (unsynced.sync = {
      type: 'sync',
      after,
      doubted: [...doubted],
      held,
      refunds,
      charges: charges.map(([at, amount]) => [late(at), amount]),
      overdraft,
      lockout: hasLockout && lockout !== undefined
        ? { ...lockout, lockedUntil: late(lockout.lockedUntil), pausedUntil: late(lockout.pausedUntil), forgetAt: late(lockout.forgetAt) }
        : undefined
    })
  }

  /** The store has made the key's sync. Gives whether that was all, so that the store decides the key again. */
  synced (unsynced: Unsynced): boolean {
    unsynced.sync = undefined
    return unsynced.changes === undefined && this.unsynced.delete(keyName(unsynced.claim))
  }

  /** Drops the record of a key if the store would learn nothing from it, and gives whether it did. */
  dropIfEmpty (unsynced: Unsynced): boolean {
    const { sync, changes, held, claim } = unsynced
    if (sync !== undefined || held > 0 || changes!.doubted.size > 0 || changes!.refunds.length > 0) return false
    const { charges, lockout } = this.#read(unsynced, changes!.charged)
    if (charges.length > 0 || (changes!.hasLockout && lockout !== undefined)) return false
    return !(needsOwner(claim) && this.counters.peek([claim])[0].used > 0) && this.unsynced.delete(keyName(claim))
  }

  #unsyncedFor (claim: Claim, held: number): Unsynced {
    return new Unsynced(claim, claim.policy.onStoreError === 'fallback' ? this.#fleetSize() : 1, held)
  }

  /** The key's lockout, and what time has not given back of our last `charged`. */
  #read ({ claim, weight }: Unsynced, charged: number): { charges: DatedCharge[], lockout: Stored['lockout'] } {
    const { rule, rule: { algorithm } } = claim
    const entry = this.counters.read(claim)
    if (charged === 0 || !isRate(algorithm)) return { charges: [], lockout: entry.lockout }
    advance(claim, entry, this.#now)
    // Only a bucket, which drains smoothly, holds fractions.
    const rounded = algorithm.startIn === undefined ? Math.round : withoutNoise
    const charges = algorithm.latestCharges(entry, rule, charged * weight)
    return { charges: charges.map(([at, amount]) => [at, rounded(amount / weight)]), lockout: entry.lockout }
  }

  /** `'allow'` and `'reject'` count nothing, but a client that the store has refused stays refused. */
  #fixedDecision (claim: Claim): Decision | undefined {
    const { onStoreError } = claim.policy
    if (onStoreError === 'fallback') return undefined
    if (this.counters.wasRefused(claim)) {
      // A peek costs 0, which would always fit. A refusal without a known end does not stand.
      const [known] = this.counters.peek([{ ...claim, cost: claim.cost || 1 }])
      if (known.status === 'never' || (known.status !== 'fits' && known.waitMs < Infinity && (isRefusal(known.status) || !needsOwner(claim)))) {
        return { ...known, claim, source: 'fallback' }
      }
    }
    return uncounted(claim, onStoreError === 'reject' && !claim.dryRun ? 'unavailable' : 'fits')
  }

  #sweep (): void {
    for (let count = 0; count < SWEPT_PER_KEY; count++) {
      const { value } = this.#swept.next()
      if (value === undefined) this.#swept = this.unsynced.values()
      else if (value.changes !== undefined && value.changes.since < this.#now) this.dropIfEmpty(value)
    }
  }
}

/** Makes an entry this process's own, and gives the claim on its share. */
function prepare (claim: Claim, entry: Entry, { weight, held }: Unsynced, now: number): Claim {
  const { rule, rule: { max, ceiling = max }, owner, place } = claim
  entry.weight = isForSlots(claim) ? 1 : weight
  // The waiters of other processes have shares of their own.
  setLine(entry, entry.line?.filter(({ id, dueAt }) => id === owner.id && dueAt === undefined) ?? [])
  if (owner.id !== '') setHeld(claim, entry, owner.held, now)
  // Nothing is reserved ahead: a sync fills a key only to its limit, so the store would grant the same time again.
  if (!isForSlots(claim)) return place.leadMs === 0 ? claim : { ...claim, place: { ...place, leadMs: 0 } }
  const left = Math.max(0, ceiling - (entry.used - owner.held) - held)
  return { ...claim, rule: { ...rule, max: Math.min(max, Math.max(1, held + shareOf(left, 1 / weight))), ceiling } }
}

function admit (changes: Changes, { claim: { cost }, status, used }: Decision): void {
  changes.charged += cost
  // An overdraft that time has given back must not let this charge pass the limit. A dry run's refusal may.
  changes.overdraft = status === 'fits' ? Math.min(changes.overdraft, Math.max(0, used - cost)) : changes.overdraft + cost
}

/** Makes a change in the replica, and notes it for the store. */
function change (claim: Claim, made: Change, entry: Entry, changes = new Changes(0), batch: number, now: number): Decision {
  if (made.type === 'charge') {
    changes.charged += made.amount
    changes.overdraft += made.amount
  } else if (made.type === 'reset') {
    changes.charged = changes.overdraft = 0
  } else if (made.type === 'refund') {
    const { amount, receipt } = made
    const mayBeUnsynced = batch === 0 && (receipt === undefined || (receipt.source === 'fallback' && receipt.at >= changes.since))
    const cancelled = mayBeUnsynced ? Math.min(amount, changes.charged) : 0
    changes.charged -= cancelled
    changes.overdraft = Math.max(0, changes.overdraft - cancelled)
    if (cancelled < amount) {
      const joined = changes.refunds.splice(MAX_REFUNDS - 1)[0]?.amount ?? 0
      changes.refunds.push({ amount: amount - cancelled + joined, at: receipt?.at ?? now, pardons: receipt !== undefined, batch })
    }
    return adjust(claim, { ...made, amount: amount + cancelled * (entry.weight - 1) }, entry, now)
  }
  // `prepare` has already taken a release off.
  return adjust(claim, made.type === 'release' ? { type: 'renew' } : made, entry, now)
}
