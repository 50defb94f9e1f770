// What each operation means, for every store that computes in this process. decide.lua is its twin on Redis.
import { clear, HORIZON_MS, isRate, type Fit, type Rate, type Usage } from '../algorithms/algorithm.ts'
import { leasedBy, releasingOf, setLease } from '../algorithms/concurrency.ts'
import { adjusted, type WindowDetail } from '../algorithms/fixed-window.ts'
import { levelOf, waitForRoom } from '../algorithms/leaky-bucket.ts'
import {
  addTicket, costOf, removeTickets, setLine, standInLine, ticketsAhead, ticketsOf, type Line
} from '../algorithms/line.ts'
import { lockOut, merged, pardon, pause, strike, type Lockout } from '../algorithms/lockout.ts'
import { clamp } from '../numbers.ts'
import { isForSlots, type Claim } from './claim.ts'
import {
  decisionOf, foldStatus, spends, takesTicket, underLockout, willWait, type Decision, type Outcome, type Status
} from './decision.ts'
import { refundOf, type Change, type Refund, type Sync } from './store.ts'

/** A slot that is kept for another process lies idle until that hears of it, so slots change hands no more often. */
const SLOT_PATIENCE_MS = 120
/** The process at the head of the line may reserve as far ahead as any other can, or those would always be first. */
const LONGEST_LEAD_MS = 250
/** A process that leaves room for another asks again this soon, since it may not hear that the other has gone. */
const YIELD_MS = 100

/** All that is stored for one key of one policy. */
export interface Stored extends Usage {
  lockout: Lockout | undefined
  /** 0 for a key that holds nothing. */
  expiresAt: number
}

/** A working copy of what is stored. The store loads it, and writes it back if it has `changed`. */
export class Entry implements Stored {
  since = 0
  used = 0
  detail: unknown = undefined
  line: Line | undefined = undefined
  lockout: Lockout | undefined = undefined
  expiresAt = 0
  changed = false
  /** How many times an admission counts. Above 1 only in a replica, which counts for the whole fleet. */
  weight = 1
  /** Set by `judge`, and read once all claims of the request have been judged. */
  status: Status = 'fits'
  waitMs = 0
  /** What a sync had no room for. */
  cut = 0
  /** For a sync that may be a repeat: the date and incarnation of the one that took effect. */
  firstRun: Pick<Entry, 'since' | 'incarnation'> | undefined = undefined
  /**
   * Set by a shared store, and new whenever that finds the key empty. Its clock may be set back, and then dates alone
   * cannot tell a lapsed charge from later ones.
   */
  incarnation: number | undefined = undefined

  /** Without an argument, it takes the state of a key that was never used. */
  load (stored?: Stored): this {
    this.since = stored?.since ?? 0
    this.used = stored?.used ?? 0
    this.detail = stored?.detail
    this.line = stored?.line
    this.lockout = stored?.lockout
    this.expiresAt = stored?.expiresAt ?? 0
    return this
  }
}

/**
 * Judges each claim on its entry, and then charges all or none. `process` names the caller in a store that processes
 * share, where they stand in line.
 */
export function acquire (
  claims: readonly Claim[], entries: readonly Entry[], now: number, process?: string
): Decision[] {
  let outcome: Outcome = 'admitted'
  let someWait = false
  for (let index = 0; index < claims.length; index++) {
    const status = judge(claims[index], entries[index], now, process)
    outcome = foldStatus(outcome, claims[index], status)
    someWait ||= status === 'waits'
  }

  const decisions = new Array<Decision>(claims.length)
  for (let index = 0; index < claims.length; index++) {
    const claim = claims[index]
    const entry = entries[index]
    const { status } = entry
    // No strike for a dry run beside a real refusal, nor for a waiter that still waits for another policy.
    const mayStrike = claim.dryRun ? outcome === 'admitted' : !(someWait && claim.place.waited)
    if (mayStrike && claim.rule.lockout !== undefined) countRefusal(claim, entry, now)
    if (spends(claim, status, outcome)) {
      claim.rule.algorithm.spend(entry, claim, claim.cost * entry.weight, now)
      if (claim.place.hasTicket) removeTickets(entry, claim.owner.id, claim.cost)
      entry.changed = true
    } else if (takesTicket(claim, status, outcome)) {
      addTicket(entry, claim.owner.id, claim.cost)
      entry.changed = true
    }
    if (process !== undefined && standsInLine(claim)) updateLine(claim, entry, outcome, process, now)
    decisions[index] = conclude(claim, entry, now)
  }
  return decisions
}

export function peek (claims: readonly Claim[], entries: readonly Entry[], now: number): Decision[] {
  return claims.map((asked, index) => {
    const entry = entries[index]
    const { rule, rule: { algorithm } } = asked
    const pace = rule.inferred && entry.expiresAt > 0 && isRate(algorithm) && algorithm.infer(entry, entry.expiresAt)
    const claim = pace ? { ...asked, rule: { ...rule, ...pace } } : asked
    judge(claim, entry, now)
    const decision = conclude(claim, entry, now)
    entry.changed = false
    return pace ? { ...decision, claim: asked } : decision
  })
}

/** These come without a request, so the rule may not be the key's own. They neither advance nor report the usage. */
export const leavesUsage = ({ type }: Change): boolean => ['block', 'pause', 'unblock', 'merge'].includes(type)

export function adjust (claim: Claim, change: Change, entry: Entry, now: number, process = ''): Decision {
  const { rule, owner } = claim
  entry.changed = true
  note(entry, 'fits', 0)
  if (change.type === 'reset') entry.load()
  forgetExpired(entry, now)

  const { lockout } = change as Partial<Sync>
  if (lockout !== undefined && lockout.forgetAt > now) entry.lockout = merged(entry.lockout, lockout)
  if (leavesUsage(change)) {
    const begin = change.type === 'block' ? lockOut : pause
    if ('durationMs' in change) entry.lockout = begin(entry.lockout, now + change.durationMs)
    if (change.type === 'unblock') entry.lockout = undefined
    entry.expiresAt = Math.max(entry.expiresAt, entry.lockout?.forgetAt ?? 0)
    return decisionOf(claim, 'fits', now, rule.max)
  }

  advance(claim, entry, now)
  const before = entry.used
  if (isForSlots(claim)) setLease(entry, owner, leasedBy(owner, entry) - releasingOf(owner, entry), now)
  // The owner's other waiters keep its earlier tickets.
  else if (change.type === 'release') removeTickets(entry, owner.id, change.amount, 'last')
  if (change.type === 'charge') rule.algorithm.spend(entry, claim, change.amount * entry.weight, now)
  if (change.type === 'refund') refund(claim, entry, refundOf(change), now)
  if (change.type === 'leave') removeTickets(entry, process, Infinity)
  if (change.type === 'sync') sync(claim, entry, change, now)
  // A request that is rolled back has never been.
  if (rule.algorithm.endsAtOnce && entry.used !== before && !('rollsBack' in change)) {
    entry.detail = adjusted(entry as Usage<WindowDetail>, before)
  }
  return conclude(claim, entry, now)
}

function refund (claim: Claim, entry: Entry, change: Refund, now: number): void {
  const { amount, at = Infinity, syncedAt, pardons, incarnation } = change
  if (incarnation !== undefined && entry.incarnation !== undefined && incarnation !== entry.incarnation) return
  const { rule } = claim
  const before = rule.algorithm.remaining(entry, rule, now)
  ;(rule.algorithm as Rate).refund(entry, rule, amount, at, now, syncedAt)
  // Had this charge never counted, the refusal that began the lockout would not have come.
  const madeRoom = rule.algorithm.remaining(entry, rule, now) >= Math.max(before + 1, claim.cost)
  if (pardons && madeRoom && rule.lockout && entry.lockout?.earned && entry.lockout.lockedUntil > now) {
    entry.lockout = pardon(entry.lockout, rule.lockout)
    forgetExpired(entry, now)
  }
}

function sync (claim: Claim, entry: Entry, change: Sync, now: number): void {
  const { refunds, charges, overdraft } = change
  const { rule, rule: { algorithm } } = claim
  if (!isRate(algorithm)) return
  // Refunds go first, since they make room for the charges.
  for (const each of refunds) refund(claim, entry, each, now)
  advance(claim, entry, now)
  const fit: Fit = (amount, room) => {
    const added = Math.min(amount, Math.max(0, room) + overdraft)
    entry.cut += amount - added
    return added
  }
  if (charges.length > 0) algorithm.backdate(entry, rule, change, fit, now)
  setHeld(claim, entry, now)
  advance(claim, entry, now)
}

/** Makes the owner's leases or tickets come to what it holds. */
export function setHeld ({ rule: { algorithm }, owner }: Claim, entry: Entry, now: number): void {
  if (algorithm.holds === 'leases') setLease(entry, owner, owner.held, now)
  if (algorithm.holds !== 'tickets') return
  const missing = owner.held - ticketsOf(entry, owner.id)
  if (missing > 0) addTicket(entry, owner.id, missing)
  else removeTickets(entry, owner.id, -missing, 'last')
}

/** A store that has lost data may have tickets that their owner has given up, and nobody else would remove them. */
function dropStaleTickets ({ owner: { id, held, pending }, cost }: Claim, entry: Entry): void {
  const { line } = entry
  removeTickets(entry, id, ticketsOf(entry, id) - held - (pending - cost), 'last')
  entry.changed ||= entry.line !== line
}

function forgetExpired (entry: Entry, now: number): void {
  if (entry.lockout !== undefined && entry.lockout.forgetAt <= now) entry.lockout = undefined
  if (entry.line !== undefined) setLine(entry, entry.line.filter(({ expiresAt = Infinity }) => expiresAt > now))
}

export function advance (claim: Claim, entry: Entry, now: number): void {
  if (claim.rule.algorithm.advance(entry, claim, now, entry.lockout?.pausedUntil ?? 0)) entry.changed = true
}

/** Advances the entry, and notes on it whether the claim fits, and else when. */
function judge (claim: Claim, entry: Entry, now: number, process?: string): Status {
  const { rule, rule: { algorithm }, cost, place } = claim
  forgetExpired(entry, now)
  if (algorithm.holds === 'tickets') dropStaleTickets(claim, entry)
  advance(claim, entry, now)
  const { lockout, line } = entry
  if (rule.max === 0 || cost > rule.largestCost) return note(entry, 'never', Infinity)
  if (lockout && lockout.lockedUntil > now) return note(entry, 'locked', algorithm.wait(entry, claim, cost, now))

  const demand = place.demand || cost
  let waitMs = algorithm.wait(entry, claim, demand, now)
  const ownWaitMs = waitMs
  let { leadMs } = place
  if (process !== undefined && line !== undefined && standsInLine(claim)) {
    const ahead = ticketsAhead(entry, process).filter(({ dueAt }) => dueAt! <= now)
    const reserved = costOf(ahead)
    const lapsesInMs = Math.min(...ahead.map(({ expiresAt }) => expiresAt! - now))
    const behindThemMs = reserved > 0 ? algorithm.wait(entry, claim, demand + reserved, now, reserved) : 0
    waitMs = clamp(behindThemMs, waitMs, lapsesInMs)
    if (place.isOwnQueue && line[0].id === process && line.length > 1) leadMs = LONGEST_LEAD_MS
  }
  if (!place.behind && (lockout === undefined || lockout.pausedUntil <= now)) {
    if (waitMs === 0) return note(entry, 'fits', 0)
    if (waitMs <= leadMs && algorithm.startIn) return note(entry, 'fits', algorithm.startIn(entry, claim, now))
  }
  const forRoomMs = place.mayWait && algorithm.holds === 'tickets' ? waitForRoom(entry, claim, now) : 0
  if (forRoomMs > 0) return note(entry, 'refused', forRoomMs)
  return note(entry, place.mayWait ? 'waits' : 'refused', clamp(waitMs, ownWaitMs, YIELD_MS) || 1)
}

function note (entry: Entry, status: Status, waitMs: number): Status {
  entry.waitMs = waitMs
  return (entry.status = status)
}

/**
 * Whether a claim leaves room for the first waiters of other processes. A newcomer does so only for slots, which a
 * caller can release and take again without ever waiting. A leaky bucket has tickets for all waiters instead.
 */
export function standsInLine ({ place, cost, dryRun, rule: { algorithm: { holds } } }: Claim): boolean {
  return place.mayWait && !place.behind && !dryRun && cost > 0 && (holds ? holds === 'leases' : place.waited)
}

/** A process stays in line while its first waiter waits for this key. Room that it cannot use goes to the next. */
function updateLine (claim: Claim, entry: Entry, outcome: Outcome, process: string, now: number): void {
  const { line, status, waitMs } = entry
  const { isOwnQueue, demand } = claim.place
  if (outcome === 'admitted' || (isOwnQueue && status === 'fits')) {
    removeTickets(entry, process, Infinity)
  } else if (isOwnQueue && demand === 0 && willWait(claim, status, outcome)) {
    standInLine(entry, process, claim.cost, now + (isForSlots(claim) ? SLOT_PATIENCE_MS : 0), waitMs, now)
  }
  entry.changed ||= entry.line !== line
}

/** Counts a strike towards the policy's `block`. A refusal by a pause is none. */
function countRefusal (claim: Claim, entry: Entry, now: number): void {
  const { lockout, algorithm, windowMs } = claim.rule
  const { status, lockout: before } = entry
  if (status !== 'locked' && (status !== 'refused' || (before?.pausedUntil ?? 0) > now)) return
  const lifetimeMs = isForSlots(claim) ? 0 : bounded(algorithm.lifetime(entry, claim, now))
  entry.lockout = strike(before, lockout!, windowMs, lifetimeMs, now)
  entry.changed ||= entry.lockout !== before
  if (status === 'refused' && entry.lockout.lockedUntil > now) entry.status = 'locking'
}

/** Gives the decision on an advanced entry, and sets when that expires. */
export function conclude (claim: Claim, entry: Entry, now: number): Decision {
  const { rule, rule: { algorithm, algorithm: { holds } }, owner } = claim
  const { lockout, line } = entry
  const lifetimeMs = bounded(algorithm.lifetime(entry, claim, now))
  const remaining = algorithm.remaining(entry, rule, now)
  const used = holds === 'tickets' ? levelOf(entry) : rule.max - remaining
  const own = holds === 'leases' ? leasedBy(owner, entry) : holds ? used - costOf(line) + owner.held : used
  const resetMs = holds === 'leases' ? 0 : bounded(algorithm.resetIn?.(entry, claim, now) ?? lifetimeMs)
  const chargedAt = algorithm.dateOf?.(entry, now) ?? now
  let decision = decisionOf(
    claim, entry.status, now, remaining, used, own, resetMs, bounded(entry.waitMs), chargedAt, entry.incarnation
  )

  if (lifetimeMs <= 0) clear(entry)
  const detail = algorithm.endsAtOnce && entry.detail as WindowDetail | undefined
  if (detail) decision = { ...decision, adjusted: { used: detail.used, peak: detail.peak } }
  let expiresAt = Math.max(lifetimeMs > 0 ? now + lifetimeMs : 0, lockout === undefined ? 0 : lockout.forgetAt)
  if (line !== undefined) for (const ticket of line) expiresAt = Math.max(expiresAt, ticket.expiresAt ?? 0)
  // A refusal under a new window must move the expiry too, or its Retry-After would be wrong.
  entry.changed ||= expiresAt !== entry.expiresAt
  entry.expiresAt = expiresAt
  return lockout === undefined ? decision : underLockout(decision, lockout.lockedUntil - now, lockout.pausedUntil - now)
}

const bounded = (milliseconds: number) =>
  milliseconds > HORIZON_MS && milliseconds < Infinity ? HORIZON_MS : milliseconds
