// What each operation means, for every store that computes in this process. redis/lua/decide.ts is its twin.
import { clear, HORIZON_MS, LATEST, type Terms, type Usage } from '../algorithms/algorithm.ts'
import { lockOut, pardon, pause, strike, type Lockout } from '../algorithms/lockout.ts'
import {
  awaitTurn, endTurn, precedenceOf, turns, type Line, type Precedence, type TurnLimits
} from '../algorithms/turns.ts'
import { isForSlots, type Claim } from './claim.ts'
import type { Change } from './store.ts'
import {
  foldStatus, spends, takesTicket, underLockout, decisionOf, willWait, type Outcome, type Status, type Decision
} from './decision.ts'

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
  lockout: Lockout | undefined = undefined
  expiresAt = 0
  changed = false
  /** Set by `judge`, and read once all claims of the request have been judged. */
  status: Status = 'fits'
  waitMs = 0

  /** Resets it to the state of a key that was never used. */
  empty (): this {
    clear(this)
    this.lockout = undefined
    this.expiresAt = 0
    return this
  }
}

/** Judges each claim on its entry, and then charges all or none. */
export function acquire (claims: readonly Claim[], entries: readonly Entry[], now: number): Decision[] {
  let outcome: Outcome = 'admitted'
  let someWait = false
  for (let index = 0; index < claims.length; index++) {
    const precedence = index > 0 ? precedenceFrom(claims[index - 1], entries[index - 1], now) : undefined
    const status = judge(claims[index], entries[index], now, precedence)
    outcome = foldStatus(outcome, claims[index], status)
    someWait ||= status === 'waits'
  }

  const decisions = new Array<Decision>(claims.length)
  for (let index = 0; index < claims.length; index++) {
    const claim = claims[index]
    const entry = entries[index]
    if (claim.rule.algorithm === turns) {
      updateTurn(claim as TurnsClaim, entry, claims[index + 1], entries[index + 1], outcome, now)
    } else if (spends(claim, entry.status, outcome)) {
      claim.rule.algorithm.spend(entry, claim, claim.cost, now)
      entry.changed = true
    } else if (willWait(claim, entry.status, outcome)) {
      if (takesTicket(claim, entry.status, outcome)) claim.rule.algorithm.queue!.join(entry, claim)
      entry.changed = true
    } else if (claim.dryRun ? outcome === 'admitted' : !(someWait && claim.place.waited)) {
      // No strike for a dry run beside a real refusal, nor for a waiter that still waits for another policy.
      countRefusal(claim, entry, now)
    }
    decisions[index] = conclude(claim, entry, now)
  }
  return decisions
}

/** A claim on `turns`, whose entry is the line of processes. */
type TurnsClaim = Claim & Terms<TurnLimits>

function precedenceFrom (claim: Claim, line: Entry, now: number): Precedence | undefined {
  return claim.rule.algorithm === turns ? precedenceOf(line as Line, claim as TurnsClaim, now) : undefined
}

/** An admission uses up the process's turn. It keeps one while its first waiter, which made `claim`, has to wait. */
function updateTurn (own: TurnsClaim, line: Entry, claim: Claim, entry: Entry, outcome: Outcome, now: number): void {
  if (outcome === 'admitted') {
    line.changed = endTurn(line as Line, own.rule)
  } else if (own.place.waited && claim.place.demand === 0 && willWait(claim, entry.status, outcome)) {
    awaitTurn(line as Line, own.rule, claim.cost, entry.waitMs, now)
    line.changed = true
  }
}

export function peek (claims: readonly Claim[], entries: readonly Entry[], now: number): Decision[] {
  return claims.map((asked, index) => {
    const entry = entries[index]
    const { rule } = asked
    const pace = rule.inferred && entry.expiresAt > 0 && rule.algorithm.infer?.(entry, rule, entry.expiresAt)
    const claim = pace ? { ...asked, rule: { ...rule, ...pace } } : asked
    judge(claim, entry, now)
    const decision = conclude(claim, entry, now)
    entry.changed = false
    return pace ? { ...decision, claim: asked } : decision
  })
}

export function adjust (claim: Claim, change: Change, entry: Entry, now: number): Decision {
  const { rule, rule: { algorithm } } = claim
  entry.changed = true
  entry.status = 'fits'
  entry.waitMs = 0
  if (change.type === 'reset') entry.empty()
  forgetOldLockout(entry, now)

  // These come without a request, so the rule may not be the key's own. They neither advance nor report the usage.
  if (change.type === 'block' || change.type === 'pause' || change.type === 'unblock') {
    const begin = change.type === 'block' ? lockOut : pause
    entry.lockout = 'durationMs' in change ? begin(entry.lockout, now + change.durationMs) : undefined
    entry.expiresAt = Math.max(entry.expiresAt, entry.lockout?.forgetAt ?? 0)
    return decisionOf(claim, 'fits', now, rule.max)
  }

  algorithm.advance(entry, claim, now, entry.lockout?.pausedUntil ?? 0)
  if (change.type === 'charge') algorithm.spend(entry, claim, change.amount, now)
  if (change.type === 'backdate') algorithm.backdate!(entry, rule, change.charges, change.overdraft, now)
  if (change.type === 'release') algorithm.release!(entry, claim, change.amount, now)
  if (change.type === 'renew') algorithm.queue?.mend(entry, claim)
  if (change.type === 'refund') {
    const before = algorithm.remaining(entry, rule, now)
    algorithm.refund!(entry, rule, change.amount, change.receipt?.at ?? LATEST, now)
    // Had this charge never counted, the refusal that began the lockout would not have come.
    const madeRoom = algorithm.remaining(entry, rule, now) >= Math.max(before + 1, claim.cost)
    if (change.receipt && madeRoom && rule.lockout && entry.lockout?.earned && entry.lockout.until > now) {
      entry.lockout = pardon(entry.lockout, rule.lockout)
      forgetOldLockout(entry, now)
    }
  }
  return conclude(claim, entry, now)
}

function forgetOldLockout (entry: Entry, now: number): void {
  if (entry.lockout !== undefined && entry.lockout.forgetAt <= now) entry.lockout = undefined
}

/** Advances the entry, and notes on it whether the claim fits, and else when. */
function judge (claim: Claim, entry: Entry, now: number, precedence?: Precedence): Status {
  const { rule, cost, place } = claim
  const { algorithm } = rule
  forgetOldLockout(entry, now)
  const pausedUntil = entry.lockout?.pausedUntil ?? 0
  algorithm.advance(entry, claim, now, pausedUntil)

  if (rule.max === 0 || cost > rule.largestCost) return note(entry, 'never', Infinity)
  if (entry.lockout !== undefined && entry.lockout.until > now) {
    return note(entry, 'locked', algorithm.wait(entry, claim, cost, now))
  }
  const demand = place.demand || cost
  let waitMs = algorithm.wait(entry, claim, demand, now)
  if (precedence !== undefined && precedence.reserved > 0) {
    const { reserved, lapsesInMs } = precedence
    waitMs = Math.max(waitMs, Math.min(lapsesInMs, algorithm.wait(entry, claim, demand + reserved, now, reserved)))
  }
  if (!place.behind && pausedUntil <= now) {
    if (waitMs === 0) return note(entry, 'fits', 0)
    const mayBook = waitMs <= Math.max(precedence?.leadMs ?? 0, place.leadMs)
    if (mayBook && algorithm.startIn) return note(entry, 'fits', algorithm.startIn(entry, claim, now))
  }
  const forRoomMs = place.mayWait ? algorithm.queue?.waitForRoom(entry, claim, now) ?? 0 : 0
  if (forRoomMs > 0) return note(entry, 'refused', forRoomMs)
  return note(entry, place.mayWait ? 'waits' : 'refused', Math.max(1, waitMs))
}

function note (entry: Entry, status: Status, waitMs: number): Status {
  entry.waitMs = bounded(waitMs)
  return (entry.status = status)
}

/** Counts a strike towards the policy's `block`. A refusal by a pause is none. */
function countRefusal (claim: Claim, entry: Entry, now: number): void {
  const { lockout, algorithm, windowMs } = claim.rule
  const { status, lockout: before } = entry
  const counts = status === 'locked' || (status === 'refused' && (before?.pausedUntil ?? 0) <= now)
  if (lockout === undefined || !counts) return
  const lifetimeMs = isForSlots(claim) ? 0 : bounded(algorithm.lifetime(entry, claim, now))
  entry.lockout = strike(before, lockout, windowMs, lifetimeMs, now)
  entry.changed = entry.lockout !== before
  if (status === 'refused' && entry.lockout.until > now) entry.status = 'locking'
}

/** Gives the decision on an advanced entry, and sets when that expires. */
export function conclude (claim: Claim, entry: Entry, now: number): Decision {
  const { rule, rule: { algorithm } } = claim
  const { lockout } = entry
  const lifetimeMs = bounded(algorithm.lifetime(entry, claim, now))
  const remaining = algorithm.remaining(entry, rule, now)
  const used = algorithm.used === undefined ? rule.max - remaining : algorithm.used(entry)
  const own = algorithm.own === undefined ? 0 : algorithm.own(entry, claim.owner)
  const resetMs = isForSlots(claim) ? 0 : lifetimeMs
  const decision = decisionOf(claim, entry.status, now, remaining, used, own, resetMs, entry.waitMs)

  if (lifetimeMs <= 0) clear(entry)
  const expiresAt = Math.max(lifetimeMs > 0 ? now + lifetimeMs : 0, lockout === undefined ? 0 : lockout.forgetAt)
  // A refusal under a new window must move the expiry too, or its Retry-After would be wrong.
  entry.changed ||= expiresAt !== entry.expiresAt
  entry.expiresAt = expiresAt
  if (lockout === undefined) return decision
  return underLockout(decision, lockout.until - now, (lockout.pausedUntil ?? 0) - now)
}

const bounded = (milliseconds: number): number =>
  milliseconds > HORIZON_MS && milliseconds < Infinity ? HORIZON_MS : milliseconds
