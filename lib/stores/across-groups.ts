import type { Claim } from './claim.ts'
import { rollBack, type Call, type StoreDriver } from './store.ts'
import { outcomeOf, type Decision } from './decision.ts'

/** Whether the claims' keys all lie in one group. */
export function inOneGroup (claims: readonly Claim[], groupOf: (key: string) => unknown): boolean {
  const [{ key: first }] = claims
  return claims.every(({ key }) => key === first || groupOf(key) === groupOf(first))
}

function grouped (claims: readonly Claim[], groupOf: (key: string) => unknown): Claim[][] {
  const groups = new Map<unknown, Claim[]>()
  for (const claim of claims) groups.set(groupOf(claim.key), [...groups.get(groupOf(claim.key)) ?? [], claim])
  return [...groups.values()]
}

const inOrderOf = (claims: readonly Claim[], decisions: Decision[]): Decision[] =>
  claims.map(({ policy, key }) => decisions.find(({ claim }) => claim.policy === policy && claim.key === key)!)

const narrowestFirst = (one: Claim, other: Claim): number =>
  Number(one.dryRun) - Number(other.dryRun) || one.rule.max - other.rule.max

export async function peekAcross (
  store: StoreDriver, claims: readonly Claim[], groupOf: (key: string) => unknown, call?: Call
): Promise<Decision[]> {
  return inOrderOf(claims, (await Promise.all(grouped(claims, groupOf).map(group => store.peek(group, call)))).flat())
}

/**
 * Acquires claims that no one step can reach: one group after another, giving all back if one does not admit.
 * The narrowest limit goes first, so that a client's refused requests do not hold, even for a moment, a wide
 * budget that others need.
 */
export async function acquireAcross (
  store: StoreDriver, claims: readonly Claim[], groupOf: (key: string) => unknown, call?: Call
): Promise<Decision[]> {
  const groups = grouped(claims.toSorted(narrowestFirst), groupOf)
  const taken: Decision[] = []

  while (groups.length > 0) {
    let decisions: Decision[]
    try {
      decisions = await store.acquire(groups.shift()!, call)
    } catch (error) {
      rollBack(store, taken)
      throw error
    }
    call?.restartTimeout?.()
    if (outcomeOf(decisions) !== 'admitted') {
      return inOrderOf(claims, await withdraw(store, taken, decisions, groups, call))
    }
    taken.push(...decisions)
  }
  return inOrderOf(claims, taken)
}

/** Gives back what was `taken` before one group said no, and asks the `later` groups only for their figures. */
async function withdraw (
  store: StoreDriver, taken: Decision[], saidNo: Decision[], later: Claim[][], call?: Call
): Promise<Decision[]> {
  const givenBack = rollBack(store, taken)
  try {
    const seen = (await Promise.all(later.map(group => store.peek(group, call)))).flat()
    call?.restartTimeout?.()
    // The request may have taken a ticket before a later key refused it.
    if (outcomeOf(seen) === 'refused') await rollBack(store, saidNo)
    await givenBack
    return [...taken.map(unspent), ...saidNo, ...seen]
  } catch (error) {
    rollBack(store, saidNo)
    throw error
  }
}

function unspent (decision: Decision): Decision {
  const { status, claim: { rule, cost }, remaining, used } = decision
  if (status !== 'fits') return decision
  return { ...decision, remaining: Math.min(rule.max, remaining + cost), used: Math.max(0, used - cost) }
}
