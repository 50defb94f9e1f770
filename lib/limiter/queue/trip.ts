// One trip to the store for the first waiters of a queue.
import type { MaybePromise } from '../../../types/policy.ts'
import { all, andThen, isPromise } from '../../maybe-async.ts'
import { NO_QUEUE } from '../../stores/claim.ts'
import { isRefusal, outcomeOf } from '../../stores/decision.ts'
import { decisionFor, type Policy, type PolicyClaim, type PolicyDecision } from '../policy.ts'
import type { Reply } from './events.ts'
import type { TripTime } from './trip-time.ts'
import type { Waiter } from './waiter.ts'

type Decisions = readonly PolicyDecision[]

export interface TripHost {
  readonly tripTime: TripTime
  /** Asks the store for all of a waiter's claims, each in the place that `placeOf` gives it. */
  ask (waiter: Waiter, placeOf: (claim: PolicyClaim) => PolicyClaim['place']): MaybePromise<Decisions>
  /** The place of a retry in a queue other than its own. */
  placeOfRetry (claim: PolicyClaim, waiter: Waiter): PolicyClaim['place']
}

const RETRY = { ...NO_QUEUE, waited: true }

/** It never fails, and is synchronous as long as the store and the policies' functions are. */
export function makeTrip (
  policy: Policy, waiters: readonly Waiter[], host: TripHost, renewalTimeoutMs: number
): MaybePromise<Reply[]> {
  return andThen(all(waiters.map(waiter => waiter.renewClaims(renewalTimeoutMs))), () => {
    const startedAt = Date.now()
    const answers = askInOrder(policy, waiters, host)
    return andThen(answers, heard => {
      host.tripTime.record(isPromise(answers) ? Math.max(0, Date.now() - startedAt) : undefined)
      const settled = heard.length === 1 ? heard : admissionsFirst(countedFromLast(policy, heard))
      return waiters.map((waiter, index) => ({ waiter, decisions: waiter.spendTickets(settled[index]) }))
    })
  })
}

/** Each must fit the largest cost so far, so that none is admitted behind one that has to wait. */
function askInOrder (policy: Policy, waiters: readonly Waiter[], host: TripHost): MaybePromise<Decisions[]> {
  const { leadMs } = host.tripTime
  let largestCost = 0
  return all(waiters.map(waiter => waiter.isDone
    ? []
    : host.ask(waiter, claim => {
      const hasTicket = waiter.hasTicket(claim.policy)
      if (claim.policy.name !== policy.name) {
        return claim.policy.queue === undefined ? RETRY : { ...host.placeOfRetry(claim, waiter), hasTicket }
      }
      largestCost = Math.max(largestCost, claim.cost)
      const demand = largestCost > claim.cost ? largestCost : 0
      return { mayWait: true, behind: false, waited: true, isOwnQueue: true, hasTicket, demand, leadMs }
    })))
}

// A long trip is several calls, which the store runs at different times. The two steps below make it read as one.

/** Counts the policy's waits from the last call, or the turns of the earlier calls would begin late. */
function countedFromLast (policy: Policy, answers: Decisions[]): Decisions[] {
  const last = decisionFor(policy, answers.at(-1)!)
  return answers.map(decisions => decisions.map(decision => {
    const { claim, status, source, at, waitMs } = decision
    const isStale = claim.policy.name === policy.name && source === last?.source && at < last.at && !isRefusal(status)
    return isStale ? { ...decision, waitMs: Math.max(0, waitMs - (last.at - at)) } : decision
  }))
}

/**
 * Quota may return between two calls. Among waiters that asked for the same, the admissions then go to the first.
 * Taking them back instead would slow a leaky bucket, whose turns cannot be refunded once they have passed.
 */
function admissionsFirst (answers: Decisions[]): Decisions[] {
  const addressedTo = (asked: Decisions, decisions: Decisions): Decisions =>
    decisions.map((decision, index) => ({ ...decision, claim: asked[index].claim }))

  let waiting = answers.findIndex(decisions => outcomeOf(decisions) === 'waits')
  for (let index = waiting + 1; waiting >= 0 && index < answers.length; index++) {
    const [earlier, later] = [answers[waiting], answers[index]]
    if (outcomeOf(later) !== 'admitted' || outcomeOf(earlier) !== 'waits' || !askTheSame(earlier, later)) continue
    answers[waiting++] = addressedTo(earlier, later)
    answers[index] = addressedTo(later, earlier)
  }
  return answers
}

function askTheSame (one: Decisions, other: Decisions): boolean {
  return one.length === other.length && one.every(({ claim: { rule, key, cost, place, dryRun } }, index) => {
    const { claim } = other[index]
    return rule === claim.rule && key === claim.key && cost === claim.cost && dryRun === claim.dryRun &&
      place.hasTicket === claim.place.hasTicket
  })
}
