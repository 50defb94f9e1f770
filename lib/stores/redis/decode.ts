// How the reply of lua/batch.lua is read.
import type { LeaseLimits } from '../../algorithms/concurrency.ts'
import type { Rule } from '../../algorithms/rule.ts'
import { tokenBucket, type Refill } from '../../algorithms/token-bucket.ts'
import type { Claim } from '../claim.ts'
import { conclude, Entry, leavesUsage, peek } from '../decide.ts'
import { decisionOf, STATUSES, type Decision } from '../decision.ts'
import { typeOf, type Operation } from '../shared-store.ts'
import { RepeatError, UnreadableKeyError } from '../store-errors.ts'
import type { Reply } from './client.ts'
import { keepsLog } from './encode.ts'

/** The codes that follow those of the statuses, for an operation that has not run. */
const [UNREADABLE, REPEAT] = [6, 7]

/**
 * The reply is Redis's clock, and then for each claim `incarnation`, `since`, `used` and a digest of the rest. Unless
 * the claim simply fits, these come first: -1 less the status, `waitMs`, the expiry, and the lockout as JSON. A summary
 * may follow `used`, after its negated length. A sync ends with its `cut` and `firstRun`. An operation that has not run
 * has only -1 less its code. A token bucket differs as `#bucket` says.
 */
class Reader {
  readonly #reply
  #position = 0
  readonly now

  constructor (reply: Reply) {
    this.#reply = reply
    this.now = this.next()
  }

  /** Some clients give integers as text. */
  peek (): number {
    return Number(this.#reply[this.#position])
  }

  next (): number {
    return Number(this.#reply[this.#position++])
  }

  entry (claim: Claim, isSync: boolean): Entry {
    const entry = new Entry()
    if (this.peek() < 0) {
      entry.status = STATUSES[-1 - this.next()]
      entry.waitMs = this.next()
      // Lua writes infinity as 'inf', which `Number` reads as NaN.
      if (isNaN(entry.waitMs)) entry.waitMs = Infinity
      entry.expiresAt = this.next()
      entry.lockout = this.#json() as Entry['lockout']
    }
    entry.incarnation = this.next()
    entry.since = this.next()
    entry.used = this.next()
    const summary = this.peek() < 0 ? this.#summary() : undefined
    if (claim.rule.algorithm === tokenBucket) this.#bucket(entry, claim.rule as Rule & Refill, summary as number[])
    else expand(entry, claim, this.next(), summary ?? [], this.now)
    if (isSync) Object.assign(entry, { cut: this.next(), firstRun: { since: this.next(), incarnation: this.next() } })
    return entry
  }

  /**
   * The shortcut leaves out the summary's length and `excused`, since each item takes time. Redis is slow to print a
   * fraction, so a smooth bucket's comes apart, in place of `since`, which is now.
   */
  #bucket (entry: Entry, { max: size, stepped, windowMs }: Rule & Refill, summary: number[] | undefined): void {
    if (!summary && !stepped) {
      entry.used += entry.since / windowMs
      entry.since = this.now
    }
    const olderFrom = summary?.[0] ?? this.next()
    const newerFrom = summary?.[1] ?? this.next()
    const newer = this.next()
    // Only a sync needs `fullAt`, and no replica takes one.
    entry.detail =
      { fullAt: 0, size, excused: summary?.[2] ?? 0, olderFrom, newerFrom, newer, owed: Math.max(newer, entry.used) }
  }

  #summary (): unknown[] {
    const items = []
    for (let left = this.next(); left < 0; left++) items.push(this.#json())
    return items
  }

  #json (): unknown {
    const item = this.#reply[this.#position++]
    return typeof item === 'number' ? item : JSON.parse(String(item) || 'null') ?? undefined
  }
}

/** Settles the operations, and gives those to send anew: a later batch has overtaken them, or they had no effect. */
export function answer (operations: readonly Operation[], reply: Reply): Operation[] {
  const reader = new Reader(reply)
  return operations.filter(operation => {
    const code = -1 - reader.peek()
    if (code < UNREADABLE) {
      const { action, claims } = operation
      const entries = claims.map(claim => reader.entry(claim, typeOf(action) === 'sync'))
      operation.resolve(claims.map((claim, index) => decisionOn(action, claim, entries[index], reader.now)), entries)
      return false
    }
    reader.next()
    if (code === UNREADABLE) operation.reject(new UnreadableKeyError())
    if (code === REPEAT) operation.reject(new RepeatError())
    return code > REPEAT
  })
}

/** Fills in the rest of an entry from its digest. Other processes' leases and tickets become one. */
function expand (entry: Entry, claim: Claim, digest: number, summary: unknown[], now: number): void {
  const { rule, rule: { algorithm: { holds, endsAtOnce } }, owner } = claim
  if (holds === 'leases') {
    const expiresAt = now + (rule as Rule & LeaseLimits).leaseMs
    const { id, serial } = owner
    const leases = [{ id, cost: digest, expiresAt, serial }, { id: '(others)', cost: entry.used - digest, expiresAt }]
    entry.detail = entry.used > 0 ? leases.filter(({ cost }) => cost > 0) : undefined
  } else if (holds === 'tickets') {
    if (digest > 0) entry.line = [{ id: '(all)', cost: digest }]
  } else if (keepsLog(claim)) {
    if (entry.used > 0) entry.detail = { head: 0, pairs: [...summary, digest, entry.used] }
  } else if (digest > 0) {
    entry.detail = endsAtOnce ? { used: digest, peak: summary[0], carried: summary[1] } : digest
  }
}

function decisionOn (action: Operation['action'], claim: Claim, entry: Entry, now: number): Decision {
  if (action === 'peek' && claim.rule.inferred) return peek([claim], [entry], now)[0]
  if (typeof action === 'object' && leavesUsage(action)) return decisionOf(claim, 'fits', now, claim.rule.max)
  return conclude(claim, entry, now)
}
