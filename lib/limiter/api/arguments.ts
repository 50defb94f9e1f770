// Checks of arguments, and errors, that the limiter's methods share.
import { isIPv6 } from 'node:net'
import type { MaybePromise } from '../../../types/policy.ts'
import { normalizeIP } from '../../addresses.ts'
import { MAX_DURATION_MS, toMilliseconds } from '../../duration.ts'
import { LimiterError } from '../../errors.ts'
import { isPromise } from '../../maybe-async.ts'
import { shareOf } from '../../numbers.ts'
import { findPolicy } from '../../options/choice.ts'
import { monthWarning } from '../../options/hints.ts'
import { validate } from '../../options/validate.ts'
import { duration } from '../../schema.ts'
import { NotSentError, messageOf } from '../../stores/store-errors.ts'
import { createClient, describeKey, keyText, storeKey, type Client } from '../client.ts'
import type { Core } from '../core.ts'
import type { Policy } from '../policy.ts'

export interface Context {
  readonly core: Core
  readonly policies: ReadonlyMap<string, Policy>
}

export const invalidArgument = (message: string): LimiterError => new LimiterError('INVALID_ARGUMENT', message)

export const policyNamed = ({ policies }: Context, name: unknown): Policy => findPolicy(name, 'the policy', policies)

export function clientOf (policy: Policy, given: unknown, request?: unknown): Client {
  const text = keyText(given)
  if (!text) throw invalidArgument(`the key is ${describeKey(given)}, but must be text or a number.`)
  // So that `reset(policy, request.ip)` finds the budget that the request spent.
  const address = policy.options.keyGenerator === undefined ? text : undefined
  const key = address?.includes(':') && isIPv6(address) ? normalizeIP(address, policy.ipv6Subnet) : text
  return createClient(key, storeKey(key), request, typeof given === 'string' ? key : given, address)
}

/** The client for a key in its stored form, as `list` gives it. */
export const storedClient = (key: string): Client => createClient(key, key, undefined)

export function parseDuration ({ core }: Context, value: unknown, path: string): number {
  validate(duration, value, path, 'INVALID_ARGUMENT')
  const warning = monthWarning(value, path)
  if (warning !== undefined) core.monitor.warn(warning)
  return toMilliseconds(value as string)
}

/** For how long a call takes effect. That is often computed, as a back-off with jitter is, so it is rounded up. */
export function parseComputedDuration (context: Context, value: unknown, path: string): number {
  const isAmount = typeof value === 'number' && value > 0 && value <= MAX_DURATION_MS
  return parseDuration(context, isAmount ? shareOf(value, 1) : value, path)
}

/** A concurrency policy takes no charge or refund, and a leaky bucket no refund: a slot or a turn is no count. */
export function assertAdjustable ({ name, algorithm }: Policy, call: string): void {
  if (algorithm.holds === undefined || (call === 'charge' && algorithm.holds === 'tickets')) return
  throw invalidArgument(`${call} makes no sense for policy '${name}', which is a '${algorithm.name}'.`)
}

export function unavailable (what: string, cause?: unknown): unknown {
  if (cause instanceof LimiterError && cause.code !== 'FST_LIMITER_STORE_MISCONFIGURED') return cause
  const words = cause === undefined ? 'it failed' : messageOf(cause)
  const why = cause instanceof NotSentError ? `it is down: ${words}` : words
  return new LimiterError('STORE_UNAVAILABLE', `the store did not confirm ${what}: ${why}`, { cause })
}

/** Runs a call that has no fallback. If the store fails, it rejects with STORE_UNAVAILABLE. */
export function confirmed<Result> (what: string, call: () => MaybePromise<Result>): MaybePromise<Result> {
  const answer = call()
  return isPromise(answer) ? answer.then(undefined, cause => { throw unavailable(what, cause) }) : answer
}
