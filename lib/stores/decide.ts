// What each action means, for every store that computes in this process. redis/decide.ts is its twin.
import { HORIZON_MS, UNUSED, type Usage } from '../algorithms/algorithm.ts'
import { lockOut, strike, type Lockout } from '../algorithms/lockout.ts'
import { admitted, refused, type Action, type Claim, type Status, type Verdict } from './store.ts'

/** All that is stored for one key of one policy. */
export interface Entry extends Usage {
  readonly lockout: Lockout | undefined
  readonly expiresAt: number
}

export const NO_ENTRY: Entry = { ...UNUSED, lockout: undefined, expiresAt: 0 }

/**
 * Runs an action on the live entry of each claim, and replaces in `entries` those that must be written.
 * One that has expired by `now` is to be deleted.
 */
export function decide (action: Action, claims: readonly Claim[], entries: Entry[], now: number): Verdict[] {
  if (action !== 'acquire' && action !== 'peek') {
    entries[0] = adjust(action, claims[0], entries[0], now)
    return [{ status: 'fits', remaining: 0, resetMs: 0, retryAfterMs: 0, at: now, source: 'store' }]
  }

  const usages = claims.map((claim, index) => claim.rule.algorithm.advance(entries[index], claim, now))
  const verdicts = claims.map((claim, index) => judge(claim, usages[index], entries[index].lockout, now))
  const commits = admitted(claims, verdicts)
  const willWait = !commits && !refused(claims, verdicts)

  for (let index = 0; index < claims.length; index++) {
    const claim = claims[index]
    const verdict = verdicts[index]
    const entry = entries[index]
    const { rule } = claim
    let usage = usages[index]
    let lockout = remembered(entry.lockout, now)
    let changed = false

    if (action === 'peek') {
      // Looking changes nothing.
    } else if (verdict.status === 'fits') {
      changed = commits && claim.cost > 0
      if (changed) usage = rule.algorithm.spend(usage, claim, now)
    } else if (verdict.status === 'waits') {
      changed = willWait
      if (changed) usage = rule.algorithm.line?.join(usage, claim) ?? usage
    } else if (rule.lockout !== undefined && verdict.status !== 'never' && (commits || !claim.policy.dryRun)) {
      lockout = strike(lockout, rule, rule.algorithm.leases ? 0 : bounded(rule.algorithm.lifetime(usage, rule, now)), now)
      changed = lockout !== entry.lockout
      if (verdict.status === 'refused' && lockout.until > now) verdict.status = 'locking'
    }

    const lifetimeMs = bounded(rule.algorithm.lifetime(usage, rule, now))
    report(verdict, claim, usage, lockout, lifetimeMs, now)
    const next = toEntry(usage, lockout, lifetimeMs, now)
    // A refusal under a new window must move the expiry too, or its Retry-After would be wrong.
    const moved = action === 'acquire' && entry !== NO_ENTRY && next.expiresAt !== entry.expiresAt
    if (changed || moved) entries[index] = next
  }
  return verdicts
}

function judge (claim: Claim, usage: Usage, lockout: Lockout | undefined, now: number): Verdict {
  const { rule, cost } = claim
  const { algorithm } = rule
  let status: Status = 'refused'
  let retryAfterMs = 0

  if (rule.max === 0 || cost > Math.max(rule.max, rule.capacity)) {
    status = 'never'
    retryAfterMs = Infinity
  } else if (lockout !== undefined && lockout.until > now) {
    status = 'locked'
    retryAfterMs = algorithm.wait(usage, claim, cost, now)
  } else if (!claim.behind && algorithm.wait(usage, claim, cost, now) === 0) {
    status = 'fits'
  } else {
    retryAfterMs = claim.patient ? algorithm.line?.waitForPlace(usage, claim) ?? 0 : 0
    if (retryAfterMs === 0) {
      if (claim.patient) status = 'waits'
      retryAfterMs = Math.max(1, algorithm.wait(usage, claim, claim.demand, now))
    }
  }
  return { status, remaining: 0, resetMs: 0, retryAfterMs: bounded(retryAfterMs), at: now, source: 'store' }
}

/** Fills in where the key stands after the action. */
function report (verdict: Verdict, { rule }: Claim, usage: Usage, lockout: Lockout | undefined, lifetimeMs: number, now: number): void {
  const lockedMs = lockout === undefined ? 0 : Math.max(0, lockout.until - now)
  verdict.remaining = lockedMs > 0 ? 0 : Math.max(0, rule.algorithm.remaining(usage, rule, now))
  verdict.resetMs = Math.max(lockedMs, rule.algorithm.leases ? 0 : lifetimeMs)
  if (lockedMs > 0 && verdict.status !== 'never') {
    verdict.retryAfterMs = rule.algorithm.leases ? lockedMs : Math.max(lockedMs, verdict.retryAfterMs)
  }
}

function adjust (action: Exclude<Action, 'acquire' | 'peek'>, claim: Claim, entry: Entry, now: number): Entry {
  const lockout = remembered(entry.lockout, now)
  if (action === 'reset') return NO_ENTRY
  if (action === 'block') {
    const blocked = lockOut(lockout, claim.cost, now)
    return { ...entry, lockout: blocked, expiresAt: Math.max(entry.expiresAt, blocked.forgetAt) }
  }

  const { algorithm } = claim.rule
  const before = algorithm.advance(entry, claim, now)
  const after = action === 'charge' ? algorithm.spend(before, claim, now) : algorithm[action]?.(before, claim, now) ?? before
  return toEntry(after, lockout, bounded(algorithm.lifetime(after, claim.rule, now)), now)
}

const bounded = (milliseconds: number): number => milliseconds === Infinity ? Infinity : Math.min(milliseconds, HORIZON_MS)

function remembered (lockout: Lockout | undefined, now: number): Lockout | undefined {
  return lockout !== undefined && lockout.forgetAt > now ? lockout : undefined
}

function toEntry (usage: Usage, lockout: Lockout | undefined, lifetimeMs: number, now: number): Entry {
  const { since, used, detail } = lifetimeMs > 0 ? usage : UNUSED
  return { since, used, detail, lockout, expiresAt: Math.max(now + lifetimeMs, lockout?.forgetAt ?? 0) }
}
