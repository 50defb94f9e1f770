import { ignore } from '../../maybe-async.ts'
import { admitted, refused, undoing, type Action, type Claim, type Verdict } from '../store.ts'

type Run = (action: Action, claims: readonly Claim[]) => Promise<Verdict[]>

/**
 * Acquires claims whose keys may lie on different Cluster nodes: one key after another, giving all back if
 * one is refused. The narrowest limit goes first, so that a client's refused requests do not hold, even
 * for a moment, a wide budget that others need.
 */
export async function acquireAcrossSlots (claims: readonly Claim[], run: Run): Promise<Verdict[]> {
  const ordered = claims.toSorted((one, other) => Number(one.policy.dryRun) - Number(other.policy.dryRun) || one.rule.max - other.rule.max)
  const verdictOf = new Map<Claim, Verdict>()
  const taken: Claim[] = []
  let stoppedAt: Claim[] | undefined

  const undo = async (group: Claim[]): Promise<void> => {
    const steps = undoing(group, group.map(claim => verdictOf.get(claim)!))
    await Promise.all(steps.map(([action, claim]) => run(action, [claim]).catch(ignore)))
  }

  for (const key of new Set(ordered.map(claim => claim.key))) {
    const group = ordered.filter(claim => claim.key === key)
    const verdicts = await run(stoppedAt === undefined ? 'acquire' : 'peek', group).catch(error => {
      undo(stoppedAt ?? taken)
      throw error
    })
    group.forEach((claim, index) => verdictOf.set(claim, verdicts[index]))
    if (stoppedAt !== undefined) continue
    if (admitted(group, verdicts)) {
      taken.push(...group)
    } else {
      stoppedAt = group
      await undo(taken)
    }
  }

  const verdicts = claims.map(claim => verdictOf.get(claim)!)
  if (stoppedAt === undefined) return verdicts
  // The request may have joined a line before a later key refused it.
  if (refused(claims, verdicts)) await undo(stoppedAt)
  for (const claim of taken) {
    const verdict = verdictOf.get(claim)!
    if (verdict.status === 'fits') verdict.remaining = Math.min(claim.rule.max, verdict.remaining + claim.cost)
  }
  return verdicts
}
