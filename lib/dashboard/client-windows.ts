import { crc32 } from 'node:zlib'
import type { DecisionEvent } from '../../types/limiter.ts'
import { Spans } from './spans.ts'

const MOST_KEYS = 512
/** A sample is cut down to this, so chance puts its estimate off by about a twentieth. */
const SAMPLE_SIZE = 384
/** Too high a total would suggest too low a limit, so four times that is taken off. */
const SURE_PART = 0.8
const WATCHED_KEYS = 256
/** An answer takes time, so the next window may seem to open this much of its length too early. */
const SLACK = 0.01

interface OpenWindow {
  readonly hash: number
  readonly endsAt: number
  peak: number
}

/**
 * Counts windows as if no key were emptied early: one that opens before its key's last would have ended is part of
 * that. Past `MOST_KEYS` it follows a sample of the keys, chosen by hash, so a busy key weighs no more than another.
 */
export class ClientWindows {
  readonly #spans = new Spans()
  readonly #sample = new Map<number, OpenWindow>()
  /** Keys outside the sample. They are picked by request, so one that is often emptied soon shows here. */
  readonly #watched: Array<OpenWindow | undefined> = []
  /** How many keys each one in the sample stands for. */
  #weight = 1
  #isEstimate = false
  #sawEmptiedKey = false
  #longestMs = 0
  #resizedAt = 0

  /** A request has taken its window's count from `peak` to `reached`. */
  add ({ key, resetMs }: DecisionEvent<unknown>, peak: number, reached: number): void {
    // A CRC alone would keep the patterns of numbered keys.
    const hash = Math.imul(crc32(key), 0x9e3779b1) >>> 1
    const now = Date.now()
    this.#longestMs = Math.max(this.#longestMs, resetMs)
    const mayGrow = this.#weight > 1 && now > this.#resizedAt + this.#longestMs
    if (this.#sample.size >= MOST_KEYS || mayGrow) this.#resize(now)

    const isSampled = this.#isSampled(hash)
    let window = isSampled ? this.#sample.get(hash) : this.#watched[hash % WATCHED_KEYS]
    if (window?.hash !== hash || window.endsAt <= now + SLACK * resetMs) {
      if (!isSampled && Math.random() * this.#weight >= 1) return
      window = { hash, endsAt: now + resetMs, peak }
      if (isSampled) this.#sample.set(hash, window)
      else this.#watched[hash % WATCHED_KEYS] = window
    }
    this.#sawEmptiedKey ||= peak < window.peak
    if (isSampled) this.#spans.add(Math.max(peak, window.peak), reached, this.#weight)
    window.peak = Math.max(window.peak, reached)
  }

  /** How many of the store's `windows` there are at least, if each client counts once for each window's length. */
  among (windows: number, buckets: number): number {
    if (!this.#sawEmptiedKey) return windows
    const estimate = Math.max(...this.#spans.read(buckets))
    return Math.min(windows, Math.floor(this.#isEstimate ? SURE_PART * estimate : estimate))
  }

  #isSampled (hash: number): boolean {
    return hash * this.#weight < 2 ** 31
  }

  /** It grows again once a crowd has gone. */
  #resize (now: number): void {
    for (const [hash, { endsAt }] of this.#sample) if (endsAt <= now) this.#sample.delete(hash)
    this.#weight = Math.max(1, this.#weight * this.#sample.size / SAMPLE_SIZE)
    this.#isEstimate ||= this.#weight > 1
    this.#resizedAt = now
    for (const hash of this.#sample.keys()) if (!this.#isSampled(hash)) this.#sample.delete(hash)
  }
}
