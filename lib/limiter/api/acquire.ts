import type { AcquireOptions, AcquireResult, PolicyResult } from '../../../types/limiter.ts'
import { priority, tenant, weight } from '../../algorithms/fields.ts'
import { isPromise, mapInOrder } from '../../maybe-async.ts'
import { findPolicy, parseUses, type Use } from '../../options/choice.ts'
import { parseCost, validate } from '../../options/validate.ts'
import { anything, fieldsOf, refined } from '../../schema.ts'
import type { Admission } from '../admission.ts'
import type { Policy, PolicyDecision } from '../policy.ts'
import { isTighter, resultOf } from '../result.ts'
import type { GivenStanding } from '../standing.ts'
import { untilAborted, whenAborted } from './abort.ts'
import { assertAdjustable, clientOf, invalidArgument, policyNamed, type Context } from './arguments.ts'

/** `undefined` for a caller that left the queue. */
type Answer = Admission | undefined

const signal = refined('an AbortSignal', value => value instanceof AbortSignal)
const withoutWaiting = fieldsOf({ request: anything, cost: anything })
const withWaiting = fieldsOf({ request: anything, cost: anything, signal, priority, fairBy: tenant, weight: anything })

export async function acquire (
  context: Context, choice: unknown, key: unknown, options: AcquireOptions<unknown> | undefined, mayWait: boolean
): Promise<AcquireResult> {
  if (options !== undefined) validate(mayWait ? withWaiting : withoutWaiting, options, 'options', 'INVALID_ARGUMENT')
  const { signal, request } = options ?? {}
  const cost = options?.cost === undefined ? undefined : parseCost(options.cost, 'options.cost')
  const uses: Array<Use<Policy>> = typeof choice === 'string'
    ? [{ policy: policyNamed(context, choice), cost }]
    : parseUses(choice, 'policies', { named: context.policies })
  const standing = options && standingOf(options, uses)
  signal?.throwIfAborted()

  // No await while all is synchronous, so that calls are decided in the order that they were made.
  const claimed = mapInOrder(uses, ({ policy, key: ownKey = key, cost: ownCost = cost }) => {
    const client = clientOf(policy, ownKey, request)
    return mayWait ? policy.claim(client, ownCost, standing) : policy.claimWithoutWaiting(client, ownCost)
  })
  const claims = isPromise(claimed) ? await untilAborted(claimed, signal) : claimed
  const answer = context.core.admitter.admit(claims, mayWait ? whenAborted(signal) : undefined)
  const admission = isPromise(answer) ? await unlessAborted(answer, signal) : answer
  if (admission === undefined) throw signal!.reason

  const { refusal, decisions } = admission
  // Not a spread: adding fields to one takes Node 20 a microsecond for each.
  return Object.assign(refusal === undefined ? admittedResult(decisions, uses[0].policy) : resultOf(refusal), {
    release: async outcome => { await admission.release((outcome as { failed?: unknown } | null)?.failed === true) },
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
  } satisfies Pick<AcquireResult, 'release' | 'settle'>)
}

function standingOf (options: AcquireOptions<unknown>, uses: ReadonlyArray<Use<Policy>>): GivenStanding | undefined {
  if (options.fairBy === undefined && options.weight === undefined) {
    return options.priority === undefined ? undefined : options
  }
  const { policy } = uses.find(({ policy }) => policy.options.queue !== undefined) ?? uses[0]
  if (policy.options.queue === undefined) {
    throw invalidArgument(`fairBy and weight share out a queue, but policy '${policy.name}' has none. Give it a queue.`)
  }
  if (options.weight !== undefined) {
    validate(weight, options.weight, `options.weight for policy '${policy.name}'`, 'INVALID_ARGUMENT')
  }
  return options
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
function admittedResult (decisions: readonly PolicyDecision[], first: Policy): PolicyResult {
  const enforced = decisions.filter(({ claim }) => !claim.dryRun)
  const counted = enforced.filter(({ source }) => source !== 'nobody')
  const candidates = [counted, enforced, decisions].find(({ length }) => length > 0)
  const admitted = { allowed: true, retryAfterMs: 0, reason: undefined }
  if (candidates === undefined) {
    return { ...admitted, policy: first.name, max: Infinity, remaining: Infinity, resetMs: 0, degraded: false }
  }
  const tightest = candidates.reduce((tightest, each) => isTighter(each, tightest) ? each : tightest)
  return Object.assign(resultOf(tightest), admitted, { degraded: decisions.some(({ source }) => source !== 'store') })
}
