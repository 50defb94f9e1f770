import { crc32 } from 'node:zlib'
import type { DecisionEvent } from '../../types/limiter.ts'
import { Spans } from './spans.ts'

const MOST_KEYS = 512
/** A sample holds a quarter of `MOST_KEYS` or more, so chance puts its estimate off by about a tenth. */
const MARGIN = 1.5

/**
 * Counts windows as if no key were emptied early: one that opens before its key's last would have ended is part of
 * that. Past `MOST_KEYS` it follows a sample of the keys, chosen by hash, so a busy key weighs no more than another.
 */
export class ClientWindows {
  readonly #spans = new Spans()
  /** By the key's hash. */
  readonly #open = new Map<number, { readonly endsAt: number, peak: number }>()
  /** How many keys each one in the sample stands for. */
  #weight = 1
  #margin = 1
  #longestMs = 0
  #resizedAt = 0

  /** A request has taken its window's count from `peak` to `reached`. */
  add ({ key, resetMs }: DecisionEvent<unknown>, peak: number, reached: number): void {
    // A CRC alone would keep the patterns of numbered keys.
    const hash = Math.imul(crc32(key), 0x9e3779b1) >>> 2
    const now = Date.now()
    this.#longestMs = Math.max(this.#longestMs, resetMs)
    if (this.#open.size >= MOST_KEYS || (this.#weight > 1 && now > this.#resizedAt + this.#longestMs)) this.#resize(now)
    if (!this.#isSampled(hash)) return
    let window = this.#open.get(hash)
    if (window === undefined || window.endsAt <= now) this.#open.set(hash, window = { endsAt: now + resetMs, peak })
    this.#spans.add(Math.max(peak, window.peak), reached, this.#weight)
    window.peak = Math.max(window.peak, reached)
  }

  /** Exact until it has had to sample. */
  atMost (buckets: number): number {
    return Math.ceil(Math.max(...this.#spans.read(buckets)) * this.#margin)
  }

  #isSampled (hash: number): boolean {
    return hash * this.#weight < 2 ** 30
  }

  /** Makes the sample half full at most. It grows again once a crowd has gone. */
  #resize (now: number): void {
    for (const [hash, { endsAt }] of this.#open) if (endsAt <= now) this.#open.delete(hash)
    this.#weight = Math.max(1, 2 ** Math.ceil(Math.log2(2 * this.#weight * this.#open.size / MOST_KEYS)))
    this.#resizedAt = now
    if (this.#weight > 1) this.#margin = MARGIN
    for (const hash of this.#open.keys()) if (!this.#isSampled(hash)) this.#open.delete(hash)
  }
}
