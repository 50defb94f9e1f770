import { withRoomFor } from './columns.ts'

/** A binary heap of row numbers, in which any row can be moved or removed. */
export class Heap {
  size = 0
  readonly #precedes
  /** The row at each position, from 1 on. */
  #rows = new Int32Array()
  /** The position of each row, or 0. */
  #positions = new Int32Array()

  constructor (precedes: (row: number, other: number) => boolean) {
    this.#precedes = precedes
  }

  get first (): number | undefined {
    return this.size > 0 ? this.#rows[1] : undefined
  }

  has (row: number): boolean {
    return this.#positions[row] > 0
  }

  /** Adds the row, or moves it to where it now belongs. */
  set (row: number): void {
    this.#positions = withRoomFor(row, this.#positions)
    this.#rows = withRoomFor(this.size + 1, this.#rows)
    this.#refill(this.has(row) ? this.#positions[row] : ++this.size, row)
  }

  delete (row: number): void {
    if (!this.has(row)) return
    const last = this.#rows[this.size--]
    if (last !== row) this.#refill(this.#positions[row], last)
    this.#positions[row] = 0
  }

  /**
   * Moves the gap down to a leaf, and lets `row` rise from there. Most rows belong near the leaves, so this takes
   * half the comparisons of sifting the row down.
   */
  #refill (gap: number, row: number): void {
    const rows = this.#rows
    for (let child = 2 * gap; child <= this.size; child = 2 * gap) {
      if (child < this.size && this.#precedes(rows[child + 1], rows[child])) child++
      this.#place(rows[child], gap)
      gap = child
    }
    for (; gap > 1 && this.#precedes(row, rows[gap >> 1]); gap >>= 1) this.#place(rows[gap >> 1], gap)
    this.#place(row, gap)
  }

  #place (row: number, position: number): void {
    this.#rows[position] = row
    this.#positions[row] = position
  }
}
