import type { Lockout } from '../../algorithms/lockout.ts'
import type { Entry } from '../decide.ts'
import { reaching } from './columns.ts'
import { Heap } from './heap.ts'
import type { PackedKey } from './packed-key.ts'

/**
 * Entries by slot number, in columns: an object for each would take three times the memory. Two heaps
 * keep at hand the entry that expires first, and the one that matters least.
 */
export class Slots {
  readonly #keys: PackedKey[] = []
  readonly #details: unknown[] = []
  readonly #lockouts = new Map<number, Lockout>()
  readonly #free: number[] = []
  #table = new Int32Array()
  #since = new Float64Array()
  #used = new Float64Array()
  #expiresAt = new Float64Array()
  #weight = new Float32Array()

  readonly #byExpiry = new Heap((slot, other) => this.#expiresAt[slot] < this.#expiresAt[other])
  readonly #byWeight = new Heap((slot, other) => this.#weight[slot] === this.#weight[other]
    ? this.#expiresAt[slot] < this.#expiresAt[other]
    : this.#weight[slot] < this.#weight[other])

  get size (): number {
    return this.#keys.length - this.#free.length
  }

  get lightest (): number | undefined {
    return this.#byWeight.first
  }

  expired (now: number): number | undefined {
    const slot = this.#byExpiry.first
    return slot !== undefined && this.#expiresAt[slot] <= now ? slot : undefined
  }

  keyOf (slot: number): PackedKey {
    return this.#keys[slot]
  }

  tableOf (slot: number): number {
    return this.#table[slot]
  }

  weightOf (slot: number): number {
    return this.#weight[slot]
  }

  read (slot: number): Entry {
    return {
      since: this.#since[slot],
      used: this.#used[slot],
      detail: slot < this.#details.length ? this.#details[slot] : undefined,
      lockout: this.#lockouts.size > 0 ? this.#lockouts.get(slot) : undefined,
      expiresAt: this.#expiresAt[slot]
    }
  }

  add (table: number, key: PackedKey, entry: Entry, weight: number): number {
    const slot = this.#free.pop() ?? this.#keys.length
    if (slot >= this.#table.length) this.#grow(slot)
    this.#keys[slot] = key
    this.#table[slot] = table
    this.#weight[slot] = weight
    this.#fill(slot, entry)
    this.#byExpiry.add(slot)
    this.#byWeight.add(slot)
    return slot
  }

  write (slot: number, entry: Entry, weight: number): void {
    const moved = entry.expiresAt !== this.#expiresAt[slot]
    this.#fill(slot, entry)
    if (moved) this.#byExpiry.reorder(slot)
    this.weigh(slot, weight)
  }

  weigh (slot: number, weight: number): void {
    this.#weight[slot] = weight
    this.#byWeight.reorder(slot)
  }

  remove (slot: number): void {
    this.#byExpiry.remove(slot)
    this.#byWeight.remove(slot)
    this.#keys[slot] = 0
    if (slot < this.#details.length) this.#details[slot] = undefined
    this.#lockouts.delete(slot)
    this.#free.push(slot)
  }

  #fill (slot: number, { since, used, detail, lockout, expiresAt }: Entry): void {
    this.#since[slot] = since
    this.#used[slot] = used
    this.#expiresAt[slot] = expiresAt
    if (detail !== undefined || slot < this.#details.length) this.#details[slot] = detail
    if (lockout !== undefined) this.#lockouts.set(slot, lockout)
    else if (this.#lockouts.size > 0) this.#lockouts.delete(slot)
  }

  #grow (slot: number): void {
    this.#table = reaching(this.#table, slot)
    this.#since = reaching(this.#since, slot)
    this.#used = reaching(this.#used, slot)
    this.#expiresAt = reaching(this.#expiresAt, slot)
    this.#weight = reaching(this.#weight, slot)
  }
}
