import { lengthFor, resized } from './columns.ts'

/** The list is a ring with one node that is no row, between the newest and the oldest. Node 0 means "not listed". */
const HEAD = 1
const FIRST_ROW_NODE = 2

/** Row numbers in the order of their last use: a doubly linked list, whose links are columns. */
export class RecentRows {
  #older: Int32Array
  #newer: Int32Array
  #size = 0

  constructor (expectedRows: number) {
    this.#older = new Int32Array(FIRST_ROW_NODE + expectedRows)
    this.#newer = new Int32Array(FIRST_ROW_NODE + expectedRows)
    this.#link(HEAD, HEAD)
  }

  get size (): number {
    return this.#size
  }

  get oldest (): number {
    return this.#newer[HEAD] - FIRST_ROW_NODE
  }

  has (row: number): boolean {
    const node = row + FIRST_ROW_NODE
    return node < this.#older.length && this.#older[node] !== 0
  }

  /** Makes the row the newest, whether or not it is listed. */
  add (row: number): void {
    this.delete(row)
    const node = row + FIRST_ROW_NODE
    if (node >= this.#older.length) {
      this.#older = resized(this.#older, lengthFor(node))
      this.#newer = resized(this.#newer, lengthFor(node))
    }
    this.#link(this.#older[HEAD], node)
    this.#link(node, HEAD)
    this.#size++
  }

  delete (row: number): void {
    if (!this.has(row)) return
    const node = row + FIRST_ROW_NODE
    this.#link(this.#older[node], this.#newer[node])
    this.#older[node] = 0
    this.#size--
  }

  #link (older: number, newer: number): void {
    this.#newer[older] = newer
    this.#older[newer] = older
  }
}
