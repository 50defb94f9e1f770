import type { RequestRateLimit } from '../../types/limiter.ts'
import { invalidArgument } from '../errors.ts'
import type { Admission } from '../limiter/admission.ts'
import { parseSettlement, policyNamed } from '../limiter/api/arguments.ts'
import { resultOf } from '../limiter/result.ts'
import { andThen } from '../maybe-async.ts'
import { setHeaders } from './headers.ts'
import { admissionsOf, PROGRESS, type LimitedRequest } from './progress.ts'
import type { Routes } from './routes.ts'

/**
 * `request.rateLimit`, made only for those who ask. Its methods throw at once for a wrong argument and never
 * reject, so that they need no `await`, and an outage does not fail a request whose work is done.
 */
export function requestView (request: LimitedRequest, routes: Routes): RequestRateLimit {
  /** Changes what a policy has charged, and shows the new figures here, and in the headers unless those have left. */
  function correct (name: string, call: string, change: (admission: Admission, index: number) => unknown) {
    const progress = request[PROGRESS]
    const admission = admissionsOf(progress).find(admission => admission.indexOf(name) >= 0)
    if (admission !== undefined) {
      return Promise.resolve(andThen(change(admission, admission.indexOf(name)), () => {
        showResults()
        if (!progress!.reply.raw.headersSent) setHeaders(request[PROGRESS]!)
      }))
    }
    const policy = policyNamed(routes.planner, name)
    // The policy applies, but has charged nothing: it is off, or the client is exempt.
    if (routes.planFor(request).some(use => use.policy === policy)) return Promise.resolve()
    throw invalidArgument(
      `${call} was given policy '${name}', which does not apply to this route. Use app.limiter for it.`)
  }

  function settle (name: string, actualCost: number): Promise<void> {
    const cost = parseSettlement(routes.planner, name, actualCost)
    return correct(name, 'settle', (admission, index) => admission.settle(index, cost))
  }

  const reset = (name: string) => correct(name, 'reset', (admission, index) => admission.reset(index))

  function showResults (): void {
    for (const admission of admissionsOf(request[PROGRESS])) {
      admission.decisions.forEach((decision, index) => {
        const { policy, client } = decision.claim
        view[policy.name] = Object.assign(resultOf(decision), { key: client.key, cost: admission.costAt(index) })
      })
    }
  }

  const view = Object.create(null, { settle: { value: settle }, reset: { value: reset } })
  showResults()
  return view
}
