// A long trip is several calls, which the store runs at different times. These make its answers read as one.
import { isRefusal, outcomeOf } from '../../stores/verdict.ts'
import type { Policy, PolicyVerdict } from '../policy.ts'

/** What the store said to one waiter. */
export type Answer = PolicyVerdict[]

export const verdictFor = (policy: Policy, answer: Answer | undefined): PolicyVerdict | undefined =>
  answer?.find(({ claim }) => claim.policy === policy)

/** Counts the policy's waits from the last call, or the turns of the earlier calls would begin late. */
export function asOfLast (policy: Policy, answers: Answer[]): Answer[] {
  const last = verdictFor(policy, answers.at(-1))
  if (last === undefined) return answers
  const aged = (verdict: PolicyVerdict): PolicyVerdict => {
    const { claim, status, source, at, waitMs } = verdict
    const isStale = claim.policy === policy && source === last.source && at < last.at && !isRefusal(status)
    return isStale ? { ...verdict, waitMs: Math.max(0, waitMs - (last.at - at)) } : verdict
  }
  return answers.map(answer => answer.map(aged))
}

/**
 * Quota may return between two calls. An admission that came after a wait then goes to the earlier of the two
 * waiters, if they asked for the same.
 */
export function inTurn (answers: Answer[]): Answer[] {
  let waiting = answers.findIndex(answer => outcomeOf(answer) === 'waits')
  for (let index = waiting + 1; waiting >= 0 && index < answers.length; index++) {
    const [earlier, later] = [answers[waiting], answers[index]]
    if (outcomeOf(later) !== 'admitted' || outcomeOf(earlier) !== 'waits' || !askTheSame(earlier, later)) continue
    answers[waiting++] = later.map((verdict, at) => ({ ...verdict, claim: earlier[at].claim }))
    answers[index] = earlier.map((verdict, at) => ({ ...verdict, claim: later[at].claim }))
  }
  return answers
}

function askTheSame (one: Answer, other: Answer): boolean {
  return one.length === other.length && one.every(({ claim: { rule, key, cost, place, dryRun } }, index) => {
    const { claim } = other[index]
    return rule === claim.rule && key === claim.key && cost === claim.cost && dryRun === claim.dryRun &&
      place.hasTicket === claim.place.hasTicket
  })
}
