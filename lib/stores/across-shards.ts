// For a request whose claims no one atomic step can reach, since they lie on several shards or in several stores.
import type { Claim } from './claim.ts'
import { outcomeOf, takesTicket, type Decision, type Outcome } from './decision.ts'
import { rollBack, type StoreDriver } from './store.ts'

type Shards = Pick<StoreDriver, 'acquire' | 'peek' | 'adjust'>
type ShardOf = (claim: Claim) => unknown

export const onOneShard = (claims: readonly Claim[], shardOf: ShardOf): boolean =>
  claims.every(claim => shardOf(claim) === shardOf(claims[0]))

export const keyOf = ({ key }: Claim): string => key

function byShard (claims: readonly Claim[], shardOf: ShardOf): Claim[][] {
  return [...new Set(claims.map(shardOf))].map(shard => claims.filter(claim => shardOf(claim) === shard))
}

const inOrderOf = (claims: readonly Claim[], decisions: Decision[]): Decision[] =>
  claims.map(({ policy, key }) => decisions.find(({ claim }) => claim.policy === policy && claim.key === key)!)

const peekAll = async (store: Shards, groups: Claim[][]): Promise<Decision[]> =>
  (await Promise.all(groups.map(group => store.peek(group)))).flat()

export async function peekAcross (store: Shards, claims: readonly Claim[], shardOf: ShardOf): Promise<Decision[]> {
  return inOrderOf(claims, await peekAll(store, byShard(claims, shardOf)))
}

/**
 * Charges one shard after another, and rolls all back if one does not admit. The narrowest limit goes first, so that a
 * client's refused requests do not hold, even for a moment, a wide quota that others need.
 */
export async function acquireAcross (
  store: Shards, claims: readonly Claim[], shardOf: ShardOf
): Promise<Decision[]> {
  const narrowestFirst = claims.toSorted((one, other) =>
    Number(one.dryRun) - Number(other.dryRun) || one.rule.max - other.rule.max)
  const groups = byShard(narrowestFirst, shardOf)
  const taken: Decision[] = []
  while (groups.length > 0) {
    const decisions = await store.acquire(groups.shift()!)
    if (outcomeOf(decisions) !== 'admitted') {
      const [seen] = await Promise.all([peekAll(store, groups), rollBack(store, taken)])
      const outcome = outcomeOf([...decisions, ...seen])
      const later = await Promise.all(seen.map(decision => withTicket(store, decision, outcome)))
      // The request may have taken a ticket before a later key refused it.
      if (outcomeOf(later) === 'refused') await rollBack(store, decisions)
      return inOrderOf(claims, [...taken.map(unspent), ...decisions, ...later])
    }
    taken.push(...decisions)
  }
  return inOrderOf(claims, taken)
}

/** A peek takes no ticket, so a request that is to wait for a leaky bucket asks for one. */
async function withTicket (store: Shards, seen: Decision, outcome: Outcome): Promise<Decision> {
  const { claim, status } = seen
  if (!takesTicket(claim, status, outcome)) return seen
  return (await store.acquire([{ ...claim, place: { ...claim.place, behind: true } }]))[0]
}

function unspent (decision: Decision): Decision {
  const { status, claim: { rule, cost }, remaining, used } = decision
  if (status !== 'fits') return decision
  return { ...decision, remaining: Math.min(rule.max, remaining + cost), used: Math.max(0, used - cost) }
}
