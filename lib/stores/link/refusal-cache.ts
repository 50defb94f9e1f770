import { LruMap } from 'toad-cache'
import { networkClock } from '../../network-clock.ts'
import { bare, isForSlots, keyName, type Claim } from '../claim.ts'
import { refuses, uncounted, type Decision } from '../decision.ts'

/** Bounds how long a reset or refund in another process goes unseen. */
const TRUST_MS = 1000
const MAX_REMEMBERED = 10_000

interface Remembered {
  readonly decision: Decision
  readonly heardAt: number
  readonly trustedUntil: number
  /** The same by the network's clock, which is never set back. */
  readonly lapsesAt: number
}

/** Answers the repeats of a refused request from the store's last decisions, so that a flood costs the store little. */
export class RefusalCache {
  readonly #byName = new LruMap<Remembered>(MAX_REMEMBERED)
  /** After this no entry is trusted, so the cache is emptied, and costs requests nothing. */
  #trustedUntil = 0

  forget (claim: Claim): void {
    if (this.#byName.size > 0) this.#byName.delete(keyName(claim))
  }

  /** Takes note of the store's answer to a request, and passes it on. */
  remember (decisions: Decision[], askedAt: number): Decision[] {
    if (decisions.some(isLastingRefusal)) this.#keep(decisions, askedAt)
    else for (const { claim } of decisions) this.forget(claim)
    return decisions
  }

  #keep (decisions: readonly Decision[], askedAt: number): void {
    const heardAt = Date.now()
    // The clock may have been set back during the call.
    askedAt = Math.min(askedAt, heardAt)
    for (const decision of decisions) {
      if (decision.source !== 'store') continue
      const { dryRun, place } = decision.claim
      const claim = { ...bare(decision.claim), dryRun, place }
      const waitMs = decision.status === 'fits' ? Infinity : decision.waitMs
      // The end of a lockout changes the answer, even if the quota takes longer.
      const trustedUntil = askedAt + Math.min(TRUST_MS, waitMs, decision.lockout?.blockedMs || Infinity)
      const lapsesAt = networkClock.now() + trustedUntil - heardAt
      this.#byName.set(keyName(claim), { decision: { ...decision, claim }, heardAt, trustedUntil, lapsesAt })
      this.#trustedUntil = Math.max(this.#trustedUntil, trustedUntil)
    }
  }

  /** The decisions for a request that the store would refuse again, and has no need to see. */
  recall (claims: readonly Claim[]): Decision[] | undefined {
    // A waiter is already in the queue, so a refusal of newcomers says nothing of it.
    if (this.#byName.size === 0 || claims.some(({ place }) => place.waited)) return undefined
    const now = Date.now()
    if (now >= this.#trustedUntil) this.#byName.clear()
    const found = claims.map(claim => this.#recalled(claim, now))
    // An unknown key may have a longer wait, which `Retry-After` must give.
    if (!found.every(decision => decision !== undefined)) return undefined
    const refusals = found.filter(isLastingRefusal)
    return refusals.length === 0 || refusals.some(countsTowardsLockout) ? undefined : found
  }

  #recalled (claim: Claim, now: number): Decision | undefined {
    const known = this.#byName.get(keyName(claim))
    const isTrusted = known && now >= known.heardAt && now < known.trustedUntil && networkClock.now() < known.lapsesAt
    if (isTrusted && asksTheSame(claim, known.decision.claim)) return aged(known, claim, now)
    // Slots alone have no wait to give.
    if (isForSlots(claim) && !claim.rule.lockout) return uncounted(claim, 'fits')
  }
}

/** Only a refusal with a known end is remembered. A slot has none, and nor has another limiter's ticket. */
function isLastingRefusal (decision: Decision): boolean {
  const { source, status, used, own, claim } = decision
  return refuses(decision) && source === 'store' &&
    ((used <= own && !isForSlots(claim)) || endsWithLockout(decision) || status === 'never')
}

/** A pause does not refuse a request that may wait: a full line does. */
function endsWithLockout ({ lockout, waitMs, claim: { place } }: Decision): boolean {
  return lockout !== undefined && waitMs <= Math.max(lockout.blockedMs, place.mayWait ? 0 : lockout.pausedMs)
}

function countsTowardsLockout ({ claim: { rule: { lockout } }, status }: Decision): boolean {
  return lockout !== undefined && (lockout.extend || status !== 'locked')
}

function asksTheSame (one: Claim, other: Claim): boolean {
  return one.rule === other.rule && one.cost === other.cost && one.dryRun === other.dryRun &&
    one.place.demand === other.place.demand && one.place.mayWait === other.place.mayWait &&
    one.place.behind === other.place.behind
}

function aged ({ decision, heardAt }: Remembered, claim: Claim, now: number): Decision {
  const { status, resetMs, waitMs, lockout } = decision
  const left = (durationMs: number) => Math.max(0, durationMs - (now - heardAt))
  return {
    ...decision,
    claim,
    status: status === 'locking' ? 'locked' : status,
    resetMs: left(resetMs),
    waitMs: left(waitMs),
    ...lockout && { lockout: { blockedMs: left(lockout.blockedMs), pausedMs: left(lockout.pausedMs) } }
  }
}
