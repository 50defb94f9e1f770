import type { Duration } from '../../types/policy.ts'
import { toMilliseconds } from '../duration.ts'
import { clamp } from '../numbers.ts'
import { boolean, duration, either, fieldsOf, wholeNumber } from '../schema.ts'
import { maxLessUsed, type Algorithm, type Owner, type Usage, type Values } from './algorithm.ts'
import { max, queue } from './fields.ts'

/** All slots that one limiter holds on a key. */
export interface Lease {
  readonly id: string
  readonly cost: number
  readonly expiresAt: number
  readonly serial?: number
  /** How much of the owner's `released` has been taken off. */
  readonly released?: number
}

type Leases = Usage<readonly Lease[]>

export interface LeaseLimits {
  readonly leaseMs: number
}

const DEFAULT_LEASE_MS = 30_000

const leaseOf = ({ id, serial }: Owner, usage: Usage): Lease | undefined =>
  (usage as Leases).detail?.find(lease => lease.id === id && lease.serial === serial)

export const leasedBy = (owner: Owner, usage: Usage): number => leaseOf(owner, usage)?.cost ?? 0

/** What the owner has released, and its lease still counts. */
export const releasingOf = (owner: Owner, usage: Usage): number =>
  Math.max(0, owner.released - (leaseOf(owner, usage)?.released ?? Infinity))

/** Sets the owner's lease to `cost`, which includes `releasing`, and renews it. Drops those that have expired. */
export function setLease (usage: Usage, owner: Owner, cost: number, now: number, releasing = 0): void {
  const { id, serial, leaseMs } = owner
  const released = owner.released - releasing
  let leases = cost > 0 ? [{ id, cost, expiresAt: now + leaseMs, serial, released } as Lease] : undefined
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

  // Each call of an owner renews its lease. A store that has lost data may count more or less than the owner holds, so
  // the lease may differ from that only by what the owner's other calls in flight can explain.
  advance (usage, { owner, owner: { held, pending }, cost }, now) {
    const leased = leasedBy(owner, usage)
    const releasing = releasingOf(owner, usage)
    // A release waits for its own call, so that a newcomer does not get the slot ahead of a waiter.
    const kept = Math.min(releasing, owner.unconfirmed)
    setLease(usage, owner, clamp(leased - releasing, held, held + pending - cost) + kept, now, kept)
    return leased + held > 0
  },

  remaining: maxLessUsed,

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
    setLease(usage, owner, Math.max(0, leasedBy(owner, usage) + amount), now, releasingOf(owner, usage))
  }
}
