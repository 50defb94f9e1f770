import type { Bucket } from '../../algorithms/token-bucket.ts'

const BUCKET_WIDTH = 7

/** The column, or a longer copy if it ends before `index`. It grows by only a quarter, since slack costs memory. */
export function withRoomFor<Column extends Float64Array | Float32Array | Int32Array> (
  index: number, column: Column
): Column {
  if (index < column.length) return column
  const longer = new (column.constructor as new (length: number) => Column)(64 + Math.ceil(index * 1.25))
  longer.set(column)
  return longer
}

const isBucket = (detail: unknown): detail is Bucket => (detail as Bucket | undefined)?.owed !== undefined
/** No algorithm has a negative number as its detail. */
const isPosition = (item: unknown): item is number => typeof item === 'number' && item < 0

/**
 * Each row's `detail`. A token bucket's is kept as bare numbers: a replica gets a new one with each answer, and the
 * garbage collector would have to move them all.
 */
export class Details {
  /** For a bucket, the complement of its position in `#numbers`. */
  readonly #items: unknown[] = []
  #numbers = new Float64Array()
  #end = 0
  readonly #free: number[] = []

  /** It fills in and gives `spare` if the row has a bucket. */
  get (row: number, spare: Bucket): unknown {
    const item = this.#items[row]
    if (!isPosition(item)) return item
    const numbers = this.#numbers
    let at = ~item
    spare.fullAt = numbers[at++]
    spare.size = numbers[at++]
    spare.excused = numbers[at++]
    spare.olderFrom = numbers[at++]
    spare.newerFrom = numbers[at++]
    spare.newer = numbers[at++]
    spare.owed = numbers[at]
    return spare
  }

  set (row: number, detail: unknown): void {
    const item = this.#items[row]
    if (item === detail) return
    if (isBucket(detail)) return this.#write(isPosition(item) ? ~item : this.#add(row), detail)
    if (isPosition(item)) this.#free.push(~item)
    this.#items[row] = detail
  }

  #add (row: number): number {
    const at = this.#free.pop() ?? (this.#end += BUCKET_WIDTH) - BUCKET_WIDTH
    this.#numbers = withRoomFor(this.#end, this.#numbers)
    this.#items[row] = ~at
    return at
  }

  #write (at: number, bucket: Bucket): void {
    const numbers = this.#numbers
    numbers[at++] = bucket.fullAt
    numbers[at++] = bucket.size
    numbers[at++] = bucket.excused
    numbers[at++] = bucket.olderFrom
    numbers[at++] = bucket.newerFrom
    numbers[at++] = bucket.newer
    numbers[at] = bucket.owed
  }
}
