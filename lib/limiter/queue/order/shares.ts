import { clamp, compareText } from '../../../numbers.ts'
import type { Demand } from './candidate.ts'
import type { Waiter } from '../waiter.ts'
import { SortedSet } from './sorted-set.ts'
import { Tenant, type Ranked } from './tenant.ts'

/** Beyond this many idle tenants, the one that owes the least is forgotten. */
const MAX_IDLE_TENANTS = 10_000
/** The weight of the latest lease in a moving average of hold times. */
const SMOOTHING = 0.2

const byRank = (one: Ranked, other: Ranked) =>
  one.rank - other.rank || one.waiter.sequence - other.waiter.sequence

const byService = (one: Tenant, other: Tenant) =>
  one.service - other.service || compareText(one.name, other.name)

const smoothed = (average: number | undefined, latest: number) =>
  average === undefined ? latest : average + SMOOTHING * (latest - average)

/**
 * Start-time fair queueing among the waiters of one priority: the tenant with the least service goes next.
 *
 * - A tenant that begins to wait is raised to the virtual time, so it has saved nothing up while idle.
 * - An idle tenant is remembered only while its service is ahead of the virtual time, and somebody waits.
 * - A lease reserves an estimate of its slot time. Its release replaces that by the time in which it was contended.
 * - Leases that outlast their estimates count by their age, or a slow newcomer would take every slot.
 */
export class Shares {
  readonly priority
  readonly #tenants = new Map<string, Tenant>()
  /** Each waiting tenant's first waiter, ranked by its service. */
  readonly #firsts = new SortedSet(byRank)
  /** Each waiting tenant's last waiter, ranked by how much it has waiting for its weight. */
  readonly #lasts = new SortedSet<Ranked>((one, other) => byRank(other, one))
  /** Tenants with nothing waiting or running, whose service is still ahead of the virtual time. */
  readonly #idle = new SortedSet(byService)
  #virtualTime = 0
  #highestService = 0
  #holdMs: number | undefined
  /** Since when somebody has waited while there was more than one tenant. */
  #contendedSince = Infinity

  constructor (priority: number) {
    this.priority = priority
  }

  get first (): Waiter | undefined {
    return this.#firsts.minKey()?.waiter
  }

  get isIdle (): boolean {
    return this.#tenants.size === 0
  }

  add (waiter: Waiter, now: number): void {
    const tenant = this.#activate(waiter)
    tenant.waiters.add(waiter)
    tenant.waitingCost += waiter.cost
    this.#update(tenant, now)
  }

  remove (waiter: Waiter, now: number): void {
    const tenant = this.#tenants.get(waiter.standing.tenant ?? '')!
    tenant.waiters.delete(waiter)
    tenant.waitingCost -= waiter.cost
    this.#update(tenant, now)
  }

  /** Charges a request that has been admitted. For slots, `released` must get the same object. */
  started (demand: Demand, now: number, isLease: boolean): void {
    const tenant = this.#activate(demand)
    const estimate = this.#estimate(tenant, demand.cost)
    // New tenants all start at the virtual time. If they did not move it, a stream of them would starve the rest.
    this.#virtualTime = tenant.isNew && this.#firsts.size > 1
      ? this.#virtualTime + estimate / this.#firsts.size
      : tenant.service
    tenant.isNew = false
    if (isLease) {
      tenant.reserved += estimate
      tenant.leases.set(demand, { estimate, startedAt: now })
      tenant.heldCost += demand.cost
      tenant.weightedStarts += demand.cost * now
    } else {
      tenant.service += estimate
    }
    this.#update(tenant, now)
  }

  released (demand: Demand, now: number): void {
    const { cost, standing } = demand
    const tenant = this.#tenants.get(standing.tenant ?? '')
    if (!tenant?.leases.has(demand)) return
    const { estimate, startedAt } = tenant.leases.get(demand)!
    tenant.leases.delete(demand)
    const heldMs = Math.max(1, now - startedAt)
    tenant.holdMs = smoothed(tenant.holdMs, heldMs)
    this.#holdMs = smoothed(this.#holdMs, heldMs)
    tenant.reserved = tenant.leases.size === 0 ? 0 : tenant.reserved - estimate
    tenant.heldCost -= cost
    tenant.weightedStarts = tenant.leases.size === 0 ? 0 : tenant.weightedStarts - cost * startedAt
    if (this.#contendedSince !== Infinity) {
      tenant.service += cost * clamp(now - this.#contendedSince, 1, heldMs) / tenant.weight
    }
    this.#update(tenant, now)
  }

  /** The waiters in the order in which they would start, if nothing else happened. */
  upcoming (): Generator<Ranked> {
    return this.#firsts.merge(({ tenant, waiter, rank }) => {
      const next = tenant.waiters.nextHigherKey(waiter)
      return next && { tenant, waiter: next, rank: rank + this.#estimate(tenant, waiter.cost) }
    })
  }

  /** The waiters in the order in which a full queue gives them up. */
  victims (): Generator<Ranked> {
    return this.#lasts.merge(({ tenant, waiter, rank }) => {
      const next = tenant.waiters.nextLowerKey(waiter)
      return next && { tenant, waiter: next, rank: rank - waiter.cost / tenant.weight }
    })
  }

  /** The virtual time, but never so far ahead that a newcomer would wait more than one turn of each other tenant. */
  get #startingService (): number {
    return Math.min(this.#virtualTime, this.#firsts.maxKey()?.rank ?? Infinity)
  }

  #rankOf ({ service, reserved, heldCost, weightedStarts, weight }: Tenant, now: number): number {
    const usedMs = Math.min(heldCost * now - weightedStarts, heldCost * Math.max(0, now - this.#contendedSince))
    return service + Math.max(reserved, usedMs / weight)
  }

  /** What a start adds to a tenant's rank. A rate has no hold times, and so counts the cost alone. */
  #estimate (tenant: Tenant, cost: number): number {
    return cost * (tenant.holdMs ?? this.#holdMs ?? 1) / tenant.weight
  }

  #activate ({ standing: { tenant: name = '', weight } }: Demand): Tenant {
    let tenant = this.#tenants.get(name)
    if (tenant === undefined) this.#tenants.set(name, tenant = new Tenant(name))
    else if (!tenant.isActive) this.#idle.delete(tenant)
    tenant.weight = weight
    if (tenant.waiters.size === 0 && tenant.service <= this.#startingService) {
      tenant.service = this.#startingService
      tenant.isNew = true
    }
    return tenant
  }

  /** To be called after each change of a tenant. */
  #update (tenant: Tenant, now: number): void {
    const { waiters, service, waitingCost, weight } = tenant
    const last = waiters.maxKey()
    this.#lasts.replace(tenant.last, tenant.last = last && { tenant, waiter: last, rank: waitingCost / weight })
    this.#rerank(tenant, now)
    // Ranks grow as leases age, but only the first needs to be up to date.
    for (let first; (first = this.#firsts.minKey()) && first.rank < this.#rankOf(first.tenant, now);) {
      this.#rerank(first.tenant, now)
    }

    // When nobody waits, nobody owes anything.
    this.#highestService = Math.max(this.#highestService, service)
    if (this.#firsts.size === 0) this.#virtualTime = this.#highestService
    if (!tenant.isActive) this.#idle.add(tenant)
    this.#forgetIdle()

    const isContended = this.#firsts.size > 0 && this.#tenants.size > 1
    this.#contendedSince = isContended ? Math.min(this.#contendedSince, now) : Infinity
  }

  #rerank (tenant: Tenant, now: number): void {
    const waiter = tenant.waiters.minKey()
    this.#firsts.replace(tenant.first, tenant.first = waiter && { tenant, waiter, rank: this.#rankOf(tenant, now) })
  }

  #forgetIdle (): void {
    for (let least = this.#idle.minKey(); least !== undefined; least = this.#idle.minKey()) {
      if (least.service > this.#virtualTime && this.#idle.size <= MAX_IDLE_TENANTS) return
      this.#idle.delete(least)
      this.#tenants.delete(least.name)
    }
  }
}
