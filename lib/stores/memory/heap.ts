import { reaching } from './columns.ts'

/** A binary heap of row numbers, in which any row can be moved or removed. */
export class Heap {
  readonly #precedes: (row: number, other: number) => boolean
  #rows = new Int32Array()
  #positions = new Int32Array()
  #size = 0

  constructor (precedes: (row: number, other: number) => boolean) {
    this.#precedes = precedes
  }

  get first (): number | undefined {
    return this.#size > 0 ? this.#rows[0] : undefined
  }

  has (row: number): boolean {
    return row < this.#positions.length && this.#positions[row] < this.#size && this.#rows[this.#positions[row]] === row
  }

  /** Adds the row, or moves it to where it now belongs. */
  set (row: number): void {
    if (this.has(row)) return this.#sift(row, this.#positions[row])
    this.#rows = reaching(this.#rows, this.#size)
    this.#positions = reaching(this.#positions, row)
    this.#sift(row, this.#size++)
  }

  delete (row: number): void {
    if (!this.has(row)) return
    const last = this.#rows[--this.#size]
    if (last !== row) this.#sift(last, this.#positions[row])
  }

  #sift (row: number, position: number): void {
    const rows = this.#rows
    while (position > 0) {
      const parent = (position - 1) >> 1
      if (!this.#precedes(row, rows[parent])) break
      this.#place(rows[parent], position)
      position = parent
    }
    for (let child = 2 * position + 1; child < this.#size; child = 2 * position + 1) {
      if (child + 1 < this.#size && this.#precedes(rows[child + 1], rows[child])) child++
      if (!this.#precedes(rows[child], row)) break
      this.#place(rows[child], position)
      position = child
    }
    this.#place(row, position)
  }

  #place (row: number, position: number): void {
    this.#rows[position] = row
    this.#positions[row] = position
  }
}
