import type { Duration } from '../../types/policy.ts'
import { toMilliseconds } from '../duration.ts'
import { clamp } from '../numbers.ts'
import { boolean, duration, either, fieldsOf, wholeNumber } from '../schema.ts'
import type { Algorithm, Owner, Usage, Values } from './algorithm.ts'
import { max, queue } from './fields.ts'

/** All slots that one limiter holds on a key. */
export interface Lease {
  readonly id: string
  readonly cost: number
  readonly expiresAt: number
  /** How much of the owner's `released` has been taken off. */
  readonly released?: number
}

type Leases = Usage<readonly Lease[]>

export interface LeaseLimits {
  readonly leaseMs: number
}

const DEFAULT_LEASE_MS = 30_000

const leaseOf = ({ id }: Owner, usage: Usage): Lease | undefined =>
  (usage as Leases).detail?.find(lease => lease.id === id)

export const leasedBy = (owner: Owner, usage: Usage): number => leaseOf(owner, usage)?.cost ?? 0

/** The part of the owner's lease whose release has yet to reach the store. */
function leaving (owner: Owner, usage: Usage): number {
  const lease = leaseOf(owner, usage)
  return lease ? clamp(owner.released - (lease.released ?? Infinity), 0, lease.cost) : 0
}

/**
 * The rest of the lease. The store may have lost grants or releases, so it goes by what the owner holds, and by what
 * calls for `pending` may have been granted besides.
 */
export const staying = (owner: Owner, usage: Usage, pending: number): number =>
  clamp(leasedBy(owner, usage) - leaving(owner, usage), owner.held, owner.held + pending)

/** Sets the owner's lease, of which `left` has been released, and renews it. Drops those that have expired. */
export function setLease (usage: Usage, { id, leaseMs, released }: Owner, cost: number, now: number, left = 0): void {
  let leases = cost > 0 ? [{ id, cost, expiresAt: now + leaseMs, released: released - left } as Lease] : undefined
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

  // Each call of an owner renews its lease. A release waits for its own call, so that no newcomer gets the slot early.
  advance (usage, { owner, cost }, now) {
    const [before, left] = [leasedBy(owner, usage), leaving(owner, usage)]
    setLease(usage, owner, left + staying(owner, usage, owner.pending - cost), now, left)
    return before + owner.held > 0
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
    setLease(usage, owner, Math.max(0, leasedBy(owner, usage) + amount), now, leaving(owner, usage))
  }
}
