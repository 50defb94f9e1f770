// `acquire` and `tryAcquire`.
import type { AcquireOptions, AcquireResult } from '../../../types/limiter.ts'
import { invalidArgument } from '../../errors.ts'
import { priority, tenant, weight } from '../../algorithms/fields.ts'
import { andThen, ignore, isPromise, mapInOrder } from '../../maybe-async.ts'
import { nextTurn } from '../../network-clock.ts'
import { parseUses, type Use } from '../../options/choice.ts'
import { parseCost } from '../../options/validate.ts'
import { anything, fieldsOf, refined } from '../../schema.ts'
import { shareListener } from '../../shared-listener.ts'
import type { Admission } from '../admission.ts'
import { NOT_WAITING, type Policy, type PolicyDecision } from '../policy.ts'
import type { WhenGone } from '../queue/waiter.ts'
import { exemptResult, resultOf } from '../result.ts'
import { clientOf, parseArgument, parseSettlement, policyNamed, requestFields, type Context } from './arguments.ts'

type Options = AcquireOptions<unknown>
type Uses = ReadonlyArray<Use<Policy>>

const signal = refined('an AbortSignal', value => value instanceof AbortSignal)
const withoutWaiting = fieldsOf({ ...requestFields, cost: anything })
const withWaiting = fieldsOf({ ...requestFields, cost: anything, signal, priority, fairBy: tenant, weight })

export async function acquire (
  context: Context, choice: unknown, key: unknown, mayWait: boolean, given: unknown = {}
): Promise<AcquireResult> {
  const options = isSimple(given) ? given : parseArgument<Options>(mayWait ? withWaiting : withoutWaiting, given)
  const { signal } = options
  const cost = options.cost === undefined ? undefined : parseCost(options.cost, 'options.cost')
  const uses: Uses = typeof choice === 'string'
    ? [{ policy: policyNamed(context, choice), cost }]
    : parseUses(choice, 'policies', context.policies)
  if ((options.weight ?? options.fairBy) !== undefined && !uses.some(({ policy }) => policy.options.queue)) {
    throw invalidArgument(
      `fairBy and weight share out a queue, but policy '${uses[0].policy.name}' has none. Give it a queue.`)
  }
  const standing = mayWait ? options : NOT_WAITING
  signal?.throwIfAborted()

  // No await while all is synchronous, so that calls are decided in the order that they were made.
  const claims = mapInOrder(uses, ({ policy, key: ownKey = key, cost: ownCost = cost }) =>
    policy.claim(clientOf(policy, ownKey, options), ownCost, standing))
  const whenGone = mayWait ? whenAborted(signal) : undefined
  const answer = andThen(claims, claims => context.core.admitter.admit(claims, whenGone, 0, signal))
  const admission = isPromise(answer) ? await (signal ? untilAborted(answer, signal) : answer) : answer
  if (!admission || (admission.refusal && signal?.aborted)) throw signal!.reason
  return resultFor(context, uses, admission)
}

/** The schema takes longer than the decision, so the usual options skip it. */
function isSimple (options: unknown): options is Options {
  if (options?.constructor !== Object) return false
  for (const name in options) if (name !== 'cost' && name !== 'request') return false
  return true
}

function resultFor (context: Context, uses: Uses, admission: Admission): AcquireResult {
  const { refusal, decisions } = admission
  const result = (decisions.length === 0
    ? exemptResult(uses[0].policy)
    : resultOf(refusal ?? decisions.reduce(tighter))) as AcquireResult
  if (refusal === undefined) {
    // The tightest may be a dry run that would have refused.
    result.allowed = true
    result.retryAfterMs = 0
    result.reason = undefined
    result.degraded = decisions.some(({ source }) => source !== 'store')
  }
  const release: AcquireResult['release'] = async outcome => {
    await admission.release((outcome as { failed?: unknown } | null)?.failed === true)
  }
  const settle: AcquireResult['settle'] = (name, actualCost) => {
    const cost = parseSettlement(context, name, actualCost)
    if (!uses.some(({ policy }) => policy.name === name)) {
      throw invalidArgument(`settle was given policy '${name}', which this call did not name.`)
    }
    const index = admission.indexOf(name)
    return Promise.resolve(index < 0 ? undefined : admission.settle(index, cost))
  }
  result.release = release
  result.settle = settle
  return result
}

/** The one with less left, or else out for longer. A dry run or an uncounted policy loses to any other. */
function tighter (one: PolicyDecision, other: PolicyDecision): PolicyDecision {
  const rank = ({ claim, source }: PolicyDecision) => claim.dryRun ? 2 : Number(source === 'nobody')
  return (rank(other) - rank(one) || other.remaining - one.remaining || one.resetMs - other.resetMs) < 0 ? other : one
}

const whenAborted = (signal: AbortSignal | undefined): WhenGone => leave => {
  if (signal?.aborted) leave()
  if (signal === undefined || signal.aborted) return ignore
  return shareListener(signal, leave, listener => signal.addEventListener('abort', listener, { once: true }))
}

/** Gives `undefined` if the signal aborts. That takes a turn, so that an admission which came first gets through. */
function untilAborted (answer: PromiseLike<Admission | undefined>, signal: AbortSignal) {
  return new Promise<Admission | void>((resolve, reject) => {
    const stop = whenAborted(signal)(() => nextTurn().then(resolve))
    Promise.resolve(answer).then(resolve, reject).finally(stop)
  })
}
