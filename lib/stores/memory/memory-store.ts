import type { MemoryStoreOptions } from '../../../types/store.ts'
import { memoryStoreSchema } from '../../options/store-schemas.ts'
import { validate } from '../../options/validate.ts'
import { decide, NO_ENTRY, type Entry } from '../decide.ts'
import { keyName, Store, type Action, type Budget, type Claim, type Verdict } from '../store.ts'
import { Watchers } from '../watchers.ts'
import { Clock } from './clock.ts'
import { KeyIndex } from './key-index.ts'
import { detach, pack, unpack, type PackedKey } from './packed-key.ts'
import { Slots } from './slots.ts'

// A full store drops its lightest key. A key weighs the share of its quota that is spent, from 0 to 1, or:
const REFUSED = 2
const LOCKED_OUT = 3
/** Added for waiters, and for leases. Such a key is never dropped. */
const PINNED = 4

/** Each new key removes up to this many old ones, so that no sweep is ever needed. */
const REMOVALS_PER_KEY = 2

/** The keys of one policy. */
interface Table {
  readonly index: number
  readonly policy: Budget
  readonly algorithm: string
  readonly slots: KeyIndex
}

/** Counts in this process, for at most `maxKeys` keys, without a timer. */
export class MemoryStore extends Store {
  readonly #maxKeys: number
  readonly #clock = new Clock()
  readonly #slots = new Slots()
  readonly #tables: Table[] = []
  readonly #tablesByPolicy = new WeakMap<Budget, Table>()
  readonly #watchers = new Watchers()

  constructor (options: MemoryStoreOptions = {}) {
    super()
    validate(memoryStoreSchema, options, 'MemoryStore options')
    this.#maxKeys = options.maxKeys ?? 250_000
  }

  /** The number of keys held, some of which may have expired. */
  get size (): number {
    return this.#slots.size
  }

  /** @internal */
  run (action: Action, claims: readonly Claim[]): Verdict[] {
    const now = this.#clock.now()
    const slots = claims.map(claim => this.#slotOf(claim))
    const entries = slots.map(slot => this.#liveEntry(slot, now))
    const verdicts = decide(action, claims.map(claim => this.#localized(claim)), entries, now)
    if (action === 'peek') return verdicts

    let newKeys = 0
    for (let index = 0; index < claims.length; index++) {
      const slot = slots[index]
      const entry = entries[index]
      if (slot === undefined) {
        if (entry.expiresAt > now) newKeys++
      } else if (entry.expiresAt <= now) {
        this.#remove(slot)
      } else {
        this.#slots.write(slot, entry, this.#weight(action, claims[index], verdicts[index], entry, now))
      }
    }

    if (newKeys > 0) {
      const evicted = this.#makeRoom(newKeys, now)
      claims.forEach((claim, index) => {
        if (slots[index] !== undefined || entries[index].expiresAt <= now) return
        this.#add(claim, entries[index], this.#weight(action, claim, verdicts[index], entries[index], now))
      })
      // Last, since a listener may call the store.
      for (const [policy, key] of evicted) policy.keyEvicted(unpack(key))
    }
    if (action !== 'acquire' && this.#watchers.size > 0) this.#watchers.wake(keyName(claims[0]))
    return verdicts
  }

  /** @internal */
  watch (claim: Claim, wake: () => void): () => void {
    const name = keyName(claim)
    const repin = (change: number): void => {
      const slot = this.#slotOf(claim)
      if (slot !== undefined) this.#slots.weigh(slot, this.#slots.weightOf(slot) + change)
    }
    if (!this.#watchers.has(name)) repin(PINNED)
    this.#watchers.add(name, wake)
    return () => {
      this.#watchers.delete(name, wake)
      if (!this.#watchers.has(name)) repin(-PINNED)
    }
  }

  #tableOf ({ policy, rule }: Claim): Table {
    let table = this.#tablesByPolicy.get(policy)
    if (table === undefined) {
      // Limiters that share a store share its budgets by name, as they would on Redis.
      const algorithm = rule.algorithm.name
      table = this.#tables.find(other => other.policy.name === policy.name && other.algorithm === algorithm)
      if (table === undefined) this.#tables.push(table = { index: this.#tables.length, policy, algorithm, slots: new KeyIndex() })
      this.#tablesByPolicy.set(policy, table)
    }
    return table
  }

  #slotOf (claim: Claim): number | undefined {
    return this.#tableOf(claim).slots.get(pack(claim.key))
  }

  #liveEntry (slot: number | undefined, now: number): Entry {
    const entry = slot === undefined ? NO_ENTRY : this.#slots.read(slot)
    return entry.expiresAt > now ? entry : NO_ENTRY
  }

  /** Leases need no expiry here, since they end with the process. */
  #localized (claim: Claim): Claim {
    const { rule } = claim
    if (rule.algorithm.leases) return { ...claim, rule: { ...rule, leaseMs: Infinity } }
    const calendar = rule.calendar && this.#clock.align(rule.calendar)
    return calendar === rule.calendar ? claim : { ...claim, rule: { ...rule, calendar } }
  }

  #weight (action: Action, claim: Claim, { status, remaining }: Verdict, entry: Entry, now: number): number {
    const { rule } = claim
    const watched = this.#watchers.size > 0 && this.#watchers.has(keyName(claim)) ? PINNED : 0
    if (entry.expiresAt === Infinity) return watched + PINNED
    if (entry.lockout !== undefined && entry.lockout.until > now) return watched + LOCKED_OUT
    if (status === 'refused') return watched + REFUSED
    // What remains of a leaky bucket is room to wait. Until it has drained, it admits nobody.
    if (rule.algorithm.line) return watched + 1
    const left = action === 'acquire' ? remaining : rule.algorithm.remaining(entry, rule, now)
    return watched + (left > 0 ? 1 - left / rule.max : 1)
  }

  #makeRoom (newKeys: number, now: number): Array<[Budget, PackedKey]> {
    const slots = this.#slots
    const evicted: Array<[Budget, PackedKey]> = []
    for (let removals = 0; removals < newKeys * REMOVALS_PER_KEY; removals++) {
      let slot = slots.expired(now)
      if (slot === undefined) {
        slot = slots.lightest
        // With only pinned keys left the store outgrows `maxKeys`, by no more than the requests in flight.
        if (slot === undefined || slots.size + newKeys <= this.#maxKeys || slots.weightOf(slot) >= PINNED) break
        evicted.push([this.#tables[slots.tableOf(slot)].policy, slots.keyOf(slot)])
      }
      this.#remove(slot)
    }
    return evicted
  }

  #add (claim: Claim, entry: Entry, weight: number): void {
    const table = this.#tableOf(claim)
    const key = detach(pack(claim.key))
    table.slots.set(key, this.#slots.add(table.index, key, entry, weight))
  }

  #remove (slot: number): void {
    this.#tables[this.#slots.tableOf(slot)].slots.delete(this.#slots.keyOf(slot))
    this.#slots.remove(slot)
  }
}
