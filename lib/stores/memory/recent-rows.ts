import { withRoomFor } from './rows.ts'

/**
 * Row numbers in the order of their last use: a doubly linked ring, whose links are columns. A row's node is its number
 * plus 1, and node 0 stands between the newest and the oldest. An LRU of objects makes a full store a quarter slower.
 */
export class RecentRows {
  size = 0
  #older = new Int32Array()
  #newer = new Int32Array()

  get oldest (): number {
    return this.#newer[0] - 1
  }

  has (row: number): boolean {
    return this.#newer[this.#older[row + 1]] === row + 1
  }

  /** Makes the row the newest, whether or not it is listed. */
  add (row: number): void {
    const node = row + 1
    this.#older = withRoomFor(node, this.#older)
    this.#newer = withRoomFor(node, this.#newer)
    this.delete(row)
    this.#link(this.#older[0], node)
    this.#link(node, 0)
    this.size++
  }

  delete (row: number): void {
    if (!this.has(row)) return
    this.#link(this.#older[row + 1], this.#newer[row + 1])
    this.#older[row + 1] = 0
    this.size--
  }

  #link (older: number, newer: number): void {
    this.#newer[older] = newer
    this.#older[newer] = older
  }
}
