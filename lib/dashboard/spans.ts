/** Buckets end at the limits that people choose: each number up to 100, and then 110, 120 ... 1000, 1100 and so on. */
export function bucketOf (value: number): number {
  let bucket = 0
  for (; value > 100; value /= 10) bucket += 90
  return bucket + Math.ceil(value)
}

export function endOf (bucket: number): number {
  const decades = Math.max(0, Math.ceil((bucket - 100) / 90))
  return (bucket - 90 * decades) * 10 ** decades
}

/** Counts, for the end of each bucket, the spans that include it. A span includes its `low`, and not its `high`. */
export class Spans {
  readonly #changes: number[] = []

  add (low: number, high = Infinity): void {
    if (low >= high) return
    this.#change(bucketOf(low), 1)
    if (high < Infinity) this.#change(bucketOf(high), -1)
  }

  read (length: number): number[] {
    let count = 0
    return Array.from({ length }, (_, bucket) => (count += this.#changes[bucket] ?? 0))
  }

  #change (bucket: number, by: number): void {
    this.#changes[bucket] = (this.#changes[bucket] ?? 0) + by
  }
}
