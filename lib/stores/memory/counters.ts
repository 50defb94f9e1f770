import { nextTurn } from '../../network-clock.ts'
import { MAX_POLICIES } from '../../options/choice.ts'
import type { Cancel } from '../../timer.ts'
import { detach, keyName, nameEnding, type StorePolicy, type Claim, type StoredKey } from '../claim.ts'
import { acquire, adjust, Entry, peek, type Stored } from '../decide.ts'
import type { Change } from '../store.ts'
import type { Decision } from '../decision.ts'
import { Watchers } from '../watchers.ts'
import type { Clock } from './clock.ts'
import { Eviction, rankOf, REFUSED } from './eviction.ts'
import { KeyIndex, NO_ROW, pack, unpack } from './key-index.ts'
import { Cursor, Rows } from './rows.ts'

export const DEFAULT_MAX_KEYS = 250_000
/** Each new key removes up to this many old ones, so that no timer has to sweep. */
const REMOVALS_PER_KEY = 2
/**
 * Keeping rows in order for eviction costs time and memory, so it begins only when the store is this full. More than a
 * tenth is left, so the most recently used tenth is known by the time that a key has to go.
 */
const NEARLY_FULL = 7 / 8
const ROOMY_AGAIN = 1 / 2
/** `keys` looks at this many rows in one turn of the event loop. */
const ROWS_PER_STEP = 256

/** The keys of one policy. */
interface Table {
  readonly number: number
  /** The policy of the latest limiter to use the table, which is told of evictions. */
  policy: StorePolicy
  readonly index: KeyIndex
}

type Time = Pick<Clock, 'now' | 'ahead'> & Partial<Clock>

/** The keys of a memory store or a replica. It loads each claim's row, lets ../decide.ts decide, and saves the rows. */
export class Counters {
  readonly #clock
  readonly #rows = new Rows()
  readonly #maxKeys
  readonly #onEvicted
  readonly #tables: Table[] = []
  readonly #tablesByPolicy = new WeakMap<StorePolicy, Table>()
  readonly #watchers = new Watchers()
  /** Reused by every call, so that none allocates entries. */
  readonly #cursors = Array.from({ length: MAX_POLICIES }, () => new Cursor())
  #eviction: Eviction | undefined

  constructor (clock: Time, maxKeys: number, onEvicted: (policy: StorePolicy, key: string) => void) {
    this.#clock = clock
    this.#maxKeys = maxKeys
    this.#onEvicted = onEvicted
  }

  get size (): number {
    return this.#rows.size
  }

  acquire (claims: readonly Claim[]): Decision[] {
    const now = this.#clock.now()
    const decisions = acquire(this.#load(claims, now), this.#cursors, now)
    this.#save(decisions)
    return decisions
  }

  peek (claims: readonly Claim[]): Decision[] {
    const now = this.#clock.now()
    return peek(this.#load(claims, now), this.#cursors, now)
  }

  adjust (claim: Claim, change: Change): Decision {
    const now = this.#clock.now()
    const decision = adjust(this.#load([claim], now)[0], change, this.#cursors[0], now)
    this.#save([decision])
    this.wake(claim)
    return decision
  }

  /** Lets `decide` change the claims' entries. */
  edit (claims: readonly Claim[], decide: (entries: Entry[], now: number) => Decision[]): Decision[] {
    const now = this.#clock.now()
    this.#load(claims, now)
    const decisions = decide(this.#cursors.slice(0, claims.length), now)
    this.#save(decisions)
    return decisions
  }

  /** A shallow copy of the claim's entry, with a token bucket of its own. */
  read (claim: Claim): Entry {
    this.#load([claim], this.#clock.now())
    const [cursor] = this.#cursors
    if (cursor.detail === cursor.bucket) cursor.detail = { ...cursor.bucket }
    return new Entry().load(cursor)
  }

  /** Replaces the state of the decision's key. */
  put (decision: Decision, state: Stored): void {
    const cursor = this.#cursors[0].load(state)
    cursor.row = this.#rowOf(decision.claim)
    cursor.changed = true
    this.#save([decision])
  }

  /** Whether the last decision on the claim's key was a refusal, or found it locked out or paused. */
  wasRefused (claim: Claim): boolean {
    return this.#rows.ranks[this.#rowOf(claim)] >= REFUSED
  }

  isWatched (key: StoredKey): boolean {
    return this.#watchers.has(keyName(key))
  }

  wake (claim: Claim): void {
    if (this.#watchers.size > 0) this.#watchers.tell(keyName(claim))
  }

  watch (claim: Claim, wake: () => void): Cancel {
    const unwatch = this.#watchers.add(keyName(claim), wake)
    return () => {
      unwatch()
      this.#eviction?.waiterLeft(this.#rowOf(claim))
    }
  }

  async * keys (policies: readonly StorePolicy[]): AsyncIterable<StoredKey[]> {
    const rows = this.#rows
    const wanted = new Map(policies.map(policy => [this.#tableOf(policy).number, policy]))
    for (let start = 0; start < rows.keys.length; start += ROWS_PER_STEP) {
      if (start > 0) await nextTurn()
      yield rows.keys.slice(start, start + ROWS_PER_STEP).flatMap((key, offset) => {
        const policy = wanted.get(rows.tables[start + offset])
        return policy !== undefined && rows.expiryOf(start + offset) > 0 ? { policy, key: unpack(key) } : []
      })
    }
  }

  #tableOf (policy: StorePolicy): Table {
    // Most apps have one policy, and the WeakMap is a tenth of what the limiter adds to their requests.
    if (this.#tables[0]?.policy === policy) return this.#tables[0]
    return this.#tablesByPolicy.get(policy) ?? this.#tableByName(policy)
  }

  /** Limiters that share a store share its counts by the policy's name, as they would on Redis. */
  #tableByName (policy: StorePolicy): Table {
    const table = this.#tables.find(other => nameEnding(other.policy) === nameEnding(policy)) ??
      { number: this.#tables.length, policy, index: new KeyIndex(this.#rows.keys) }
    table.policy = policy
    this.#tables[table.number] = table
    this.#tablesByPolicy.set(policy, table)
    return table
  }

  #rowOf ({ policy, key }: Claim): number {
    return this.#tableOf(policy).index.get(pack(key))
  }

  #keyAt (row: number): StoredKey {
    return { policy: this.#tables[this.#rows.tables[row]].policy, key: unpack(this.#rows.keys[row]) }
  }

  /** Fills a cursor for each claim. Gives the claims as they stand on this store's clock. */
  #load (claims: readonly Claim[], now: number): readonly Claim[] {
    for (let index = 0; index < claims.length; index++) {
      const cursor = this.#cursors[index]
      const row = cursor.row = this.#rowOf(claims[index])
      cursor.changed = false
      // A period ends by the wall clock, so a step back has moved its end past the expiry that was stored.
      const time = 'periodAt' in claims[index].rule ? now - this.#clock.ahead : now
      if (row !== NO_ROW && this.#rows.expiryOf(row) > time) this.#rows.read(row, cursor)
      else cursor.load()
    }
    return this.#clock.aligned?.(claims) ?? claims
  }

  #save (decisions: readonly Decision[]): void {
    let newKeys = 0
    for (let index = 0; index < decisions.length; index++) {
      const cursor = this.#cursors[index]
      if (cursor.expiresAt > 0) {
        if (cursor.row === NO_ROW) newKeys++
        this.#write(cursor, decisions[index])
      } else if (cursor.row !== NO_ROW) {
        this.#remove(cursor.row)
      }
    }
    // After the cursors are saved, since a listener of evictions may call the store.
    if (newKeys > 0) this.#trim(newKeys * REMOVALS_PER_KEY, decisions[0].at)
    this.#eviction?.age()
  }

  #write (cursor: Cursor, decision: Decision): void {
    const row = cursor.row === NO_ROW ? this.#add(decision.claim) : cursor.row
    const hasNewExpiry = cursor.expiresAt !== this.#rows.expiryOf(row)
    if (cursor.changed) this.#rows.write(row, cursor)
    this.#rows.ranks[row] = rankOf(decision, cursor)
    this.#eviction?.used(row, hasNewExpiry)
  }

  #add ({ policy, key }: Claim): number {
    const table = this.#tableOf(policy)
    const packed = pack(key)
    const row = this.#rows.add(table.number, typeof packed === 'string' ? detach(packed) : packed)
    table.index.add(packed, row)
    const fullness = this.size / this.#maxKeys
    if (fullness >= NEARLY_FULL) this.#eviction ??= new Eviction(this.#rows, this.#maxKeys, this.#hasWaiters)
    if (fullness < ROOMY_AGAIN) this.#eviction = undefined
    return row
  }

  /** Removes up to `count` keys: those that have expired, and live ones while there are too many. */
  #trim (count: number, now: number): void {
    for (; count > 0; count--) {
      const row = this.#eviction?.victim(now) ?? this.#rows.findExpired(now - this.#clock.ahead)
      if (row === undefined) return
      const live = this.#rows.expiryOf(row) > now && this.#keyAt(row)
      this.#remove(row)
      if (live) this.#onEvicted(live.policy, live.key)
    }
  }

  readonly #hasWaiters = (row: number) => this.isWatched(this.#keyAt(row))

  #remove (row: number): void {
    this.#tables[this.#rows.tables[row]].index.delete(this.#rows.keys[row], row)
    this.#eviction?.removed(row)
    this.#rows.remove(row)
  }
}
