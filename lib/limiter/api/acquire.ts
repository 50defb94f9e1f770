import type { AcquireOptions, AcquireResult, PolicyResult } from '../../../types/limiter.ts'
import { isPromise, mapInOrder } from '../../maybe-async.ts'
import { findPolicy, parseUses, type Use } from '../../options/choice.ts'
import { priority } from '../../options/policy-schemas.ts'
import { parseCost, validate } from '../../options/validate.ts'
import { anything, fieldsOf, refined } from '../../schema.ts'
import type { Admission } from '../admission.ts'
import type { Policy, PolicyVerdict } from '../policy.ts'
import { isTighter, resultOf } from '../result.ts'
import { untilAborted, whenAborted } from './abort.ts'
import { assertAdjustable, clientOf, invalidArgument, policyNamed, type Context } from './arguments.ts'

/** `undefined` for a caller that left the queue. */
type Answer = Admission | undefined

const signal = refined('an AbortSignal', value => value instanceof AbortSignal)
const withoutWaiting = fieldsOf({ request: anything, cost: anything })
const withWaiting = fieldsOf({ request: anything, cost: anything, signal, priority })

export async function acquire (
  context: Context, choice: unknown, key: unknown, options: AcquireOptions<unknown> | undefined, mayWait: boolean
): Promise<AcquireResult> {
  if (options !== undefined) validate(mayWait ? withWaiting : withoutWaiting, options, 'options', 'INVALID_ARGUMENT')
  // A call that never waits has no use for the policy's priority function, which may need a request.
  const { signal, request, priority = mayWait ? undefined : 0 } = options ?? {}
  const cost = options?.cost === undefined ? undefined : parseCost(options.cost, 'options.cost')
  const uses: Array<Use<Policy>> = typeof choice === 'string'
    ? [{ policy: policyNamed(context, choice), cost }]
    : parseUses(choice, 'policies', { named: context.policies })
  signal?.throwIfAborted()

  // No await while all is synchronous, so that calls are decided in the order that they were made.
  const claimed = mapInOrder(uses, use =>
    use.policy.claim(clientOf(use.policy, use.key === undefined ? key : use.key, request), use.cost ?? cost, priority))
  const claims = isPromise(claimed) ? await untilAborted(claimed, signal) : claimed
  const answer = context.core.admitter.admit(claims, mayWait ? whenAborted(signal) : undefined)
  const admission = isPromise(answer) ? await unlessAborted(answer, signal) : answer
  if (admission === undefined) throw signal!.reason

  const { refusal, verdicts } = admission
  return {
    ...refusal === undefined ? admittedResult(verdicts, uses[0].policy) : resultOf(refusal),
    release: async () => { await admission.release() },
    settle (name, actualCost) {
      const policy = findPolicy(name, 'the policy given to settle', context.policies)
      if (!uses.some(use => use.policy === policy)) {
        throw invalidArgument(`settle was given policy '${name}', which this call did not name.`)
      }
      assertAdjustable(policy, 'settle')
      const cost = parseCost(actualCost, 'the cost given to settle')
      const index = admission.indexOf(name)
      return Promise.resolve(index === undefined ? undefined : admission.settle(index, cost))
    }
  }
}

/** A call that is aborted while the store decides has spent nothing. */
async function unlessAborted (answer: PromiseLike<Answer>, signal?: AbortSignal): Promise<Answer> {
  try {
    return await untilAborted(answer, signal)
  } catch (reason) {
    answer.then(admission => admission?.cancel(), () => {})
    throw reason
  }
}

/** That of the policy with the least left. A dry run or an uncounted policy is chosen only if there is no other. */
function admittedResult (verdicts: readonly PolicyVerdict[], first: Policy): PolicyResult {
  const enforced = verdicts.filter(({ claim }) => !claim.dryRun)
  const counted = enforced.filter(({ source }) => source !== 'nobody')
  const candidates = [counted, enforced, verdicts].find(({ length }) => length > 0)
  const admitted = { allowed: true, retryAfterMs: 0, reason: undefined }
  if (candidates === undefined) {
    return { ...admitted, policy: first.name, max: Infinity, remaining: Infinity, resetMs: 0, degraded: false }
  }
  const tightest = candidates.reduce((tightest, each) => isTighter(each, tightest) ? each : tightest)
  return { ...resultOf(tightest), ...admitted }
}
