import type { RequestRateLimit } from '../../types/limiter.ts'
import type { MaybePromise } from '../../types/policy.ts'
import { LimiterError } from '../errors.ts'
import type { Admission } from '../limiter/admission.ts'
import { assertAdjustable } from '../limiter/api/arguments.ts'
import { resultOf } from '../limiter/result.ts'
import { andThen } from '../maybe-async.ts'
import { findPolicy } from '../options/choice.ts'
import { parseCost } from '../options/validate.ts'
import { setHeaders } from './headers.ts'
import type { Plan } from './plan.ts'
import { admissionsOf, PROGRESS, decisionsOf, type LimitedRequest } from './progress.ts'
import type { RoutePolicy } from './route-policy.ts'

type Correction = (admission: Admission<RoutePolicy>, index: number) => MaybePromise<void>

/**
 * `request.rateLimit`, made only for those who ask. Its methods throw at once for a wrong argument and never
 * reject, so that they need no `await`, and an outage does not fail a request whose work is done.
 */
export function requestView (
  request: LimitedRequest, policies: ReadonlyMap<string, RoutePolicy>, plan: () => Plan
): RequestRateLimit {
  /** The stage in which a policy ran. `undefined` for a client that is exempt. */
  function admissionFor (name: string, call: string): Admission<RoutePolicy> | undefined {
    const admission = admissionsOf(request[PROGRESS]).find(admission => admission.indexOf(name) !== undefined)
    if (admission !== undefined) return admission
    findPolicy(name, `the policy given to ${call}`, policies)
    if (plan().uses.some(({ policy }) => policy.name === name)) return undefined
    throw new LimiterError('INVALID_ARGUMENT',
      `${call} was given policy '${name}', which does not apply to this route. Use app.limiter for it.`)
  }

  /** Makes the change, and then shows the new figures here, and in the headers unless those have left. */
  function correct (admission: Admission<RoutePolicy> | undefined, name: string, change: Correction): Promise<void> {
    return Promise.resolve(admission && andThen(change(admission, admission.indexOf(name)!), () => {
      const progress = request[PROGRESS]!
      const { reply, plan: { formats }, admission: { refusal } } = progress
      showResults()
      if (!reply.raw.headersSent) setHeaders(reply, formats, decisionsOf(progress), refusal)
    }))
  }

  function showResults (): void {
    for (const admission of admissionsOf(request[PROGRESS])) {
      admission.decisions.forEach((decision, index) => {
        const { policy, client } = decision.claim
        view[policy.name] = Object.assign(resultOf(decision), { key: client.key, cost: admission.costAt(index) })
      })
    }
  }

  const view = Object.create(null, {
    settle: {
      value (name: string, actualCost: number): Promise<void> {
        const admission = admissionFor(name, 'settle')
        assertAdjustable(policies.get(name)!, 'settle')
        const cost = parseCost(actualCost, 'the cost given to settle')
        return correct(admission, name, (admission, index) => admission.settle(index, cost))
      }
    },
    reset: {
      value: (name: string) => correct(admissionFor(name, 'reset'), name, (admission, index) => admission.reset(index))
    }
  })
  showResults()
  return view
}
