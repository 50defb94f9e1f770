import { reaching } from './columns.ts'

/** A binary heap of slot numbers, in which any slot can be moved or removed. */
export class Heap {
  readonly #precedes: (slot: number, other: number) => boolean
  #slots = new Int32Array()
  #positions = new Int32Array()
  #size = 0

  constructor (precedes: (slot: number, other: number) => boolean) {
    this.#precedes = precedes
  }

  get first (): number | undefined {
    return this.#size > 0 ? this.#slots[0] : undefined
  }

  add (slot: number): void {
    this.#slots = reaching(this.#slots, this.#size)
    this.#positions = reaching(this.#positions, slot)
    this.#sift(slot, this.#size++)
  }

  /** To be called when what orders the slot has changed. */
  reorder (slot: number): void {
    this.#sift(slot, this.#positions[slot])
  }

  remove (slot: number): void {
    const last = this.#slots[--this.#size]
    if (last !== slot) this.#sift(last, this.#positions[slot])
  }

  #sift (slot: number, position: number): void {
    const slots = this.#slots
    while (position > 0) {
      const parent = (position - 1) >> 1
      if (!this.#precedes(slot, slots[parent])) break
      this.#place(slots[parent], position)
      position = parent
    }
    for (let child = 2 * position + 1; child < this.#size; child = 2 * position + 1) {
      if (child + 1 < this.#size && this.#precedes(slots[child + 1], slots[child])) child++
      if (!this.#precedes(slots[child], slot)) break
      this.#place(slots[child], position)
      position = child
    }
    this.#place(slot, position)
  }

  #place (slot: number, position: number): void {
    this.#slots[position] = slot
    this.#positions[slot] = position
  }
}
