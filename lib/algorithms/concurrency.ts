import type { Duration } from '../../types/policy.ts'
import { toMilliseconds } from '../duration.ts'
import { boolean, duration, either, fieldsOf, wholeNumber } from '../schema.ts'
import type { Algorithm, Owner, Usage, Values } from './algorithm.ts'
import { max, queue } from './fields.ts'

/** All slots that one limiter holds on a key. */
export interface Lease {
  readonly id: string
  readonly cost: number
  readonly expiresAt: number
  /** The owner's `released` at its last call. */
  readonly released?: number
}

type Leases = Usage<readonly Lease[]>

export interface LeaseLimits {
  readonly leaseMs: number
}

const DEFAULT_LEASE_MS = 30_000

/** The owner's lease, less what it has released since its last call. */
export function leasedBy ({ id, released }: Owner, usage: Usage): number {
  for (const lease of (usage as Leases).detail ?? []) {
    if (lease.id === id) return lease.cost - Math.max(0, released - (lease.released ?? released))
  }
  return 0
}

/** Sets the owner's lease and renews it, and drops those that have expired. */
export function setLease (usage: Usage, { id, leaseMs, released }: Owner, cost: number, now: number): void {
  let leases = cost > 0 ? [{ id, cost, expiresAt: now + leaseMs, released } as Lease] : undefined
  usage.used = cost
  for (const lease of (usage as Leases).detail ?? []) {
    if (lease.id === id || lease.expiresAt <= now) continue
    (leases ??= []).push(lease)
    usage.used += lease.cost
  }
  usage.detail = leases
}

/** `used` is the cost in flight. */
export const concurrency: Algorithm<readonly Lease[], LeaseLimits> = {
  name: 'concurrency',
  holds: 'leases',
  fields: { max, queue, leaseTime: duration, adaptive: either(boolean, fieldsOf({ min: wholeNumber(1) })) },
  paceFields: [],

  limits ({ max, learnt = max, leaseTime = DEFAULT_LEASE_MS }: Values & { leaseTime?: Duration }) {
    const limits = { max, windowMs: 0, leaseMs: toMilliseconds(leaseTime) }
    return learnt < max ? { ...limits, max: learnt, largestCost: max, ceiling: max } : limits
  },

  // Each call of an owner renews its lease, and restores one that the store has lost.
  advance (usage, { owner }, now) {
    const own = Math.max(owner.held, leasedBy(owner, usage))
    setLease(usage, owner, own, now)
    return own > 0
  },

  remaining: ({ used }, { max }) => max - used,

  wait (usage, { rule, owner }, amount, _now, reserved = 0) {
    if (usage.used + amount > (rule.ceiling ?? rule.max)) return Infinity
    if (rule.ceiling === undefined || amount === 0) return 0
    // A cost above this process's own limit runs alone.
    const own = leasedBy(owner, usage)
    return own === 0 || own + amount - reserved <= rule.max ? 0 : Infinity
  },

  lifetime: ({ detail: leases = [] }, _terms, now) =>
    leases.reduce((longest, { expiresAt }) => Math.max(longest, expiresAt - now), 0),

  spend (usage, { owner }, amount, now) {
    setLease(usage, owner, Math.max(0, leasedBy(owner, usage) + amount), now)
  }
}
