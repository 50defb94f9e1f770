// The headers, callbacks and errors of upstream, for a request that the gate has judged.
import { format } from '@lukeed/ms'
import type { FastifyReply } from 'fastify'
import type { RateLimitListener } from '../../types/compat.ts'
import { LimiterError, show } from '../errors.ts'
import { isShown, toSeconds } from '../http/headers.ts'
import type { RouteDecision } from '../http/route-policy.ts'
import { isLease } from '../limiter/grant.ts'
import { isPromise } from '../maybe-async.ts'
import { extrasOf, type HeaderNames, type Extras } from './extras.ts'
import type { Penalty } from './penalties.ts'

export function answerAdmitted (reply: FastifyReply, decisions: readonly RouteDecision[]): void {
  for (let index = 0; index < decisions.length; index++) {
    const decision = decisions[index]
    const extras = extrasOf(decision.claim.policy)
    if (extras === undefined || decision.status !== 'fits') continue
    if (extras.admittedHeaders !== undefined && isShown(decision)) {
      setHeaders(reply, extras.admittedHeaders, decision, isLease(decision) ? undefined : decision.resetMs)
    }
    notify(extras.onExceeding, reply, decision)
  }
}

/** Gives what the error handler is to get, or a promise of that. */
export function answerRefused (reply: FastifyReply, refusal: RouteDecision, extras: Extras, penalty: Penalty): unknown {
  const { waitMs, isBanned } = penalty
  const { policy, rule: { max } } = refusal.claim
  // Undoes the gate's 429. Upstream, the error alone carries the status.
  reply.raw.statusCode = 200
  notify(extras.onExceeded, reply, refusal)
  if (extras.refusedHeaders !== undefined) setHeaders(reply, extras.refusedHeaders, refusal, waitMs)
  if (extras.sendsRetryAfter && waitMs !== undefined) reply.header('retry-after', toSeconds(waitMs))
  else reply.removeHeader('retry-after')
  if (isBanned) notify(extras.onBanReach, reply, refusal)

  const { statusCode: usual = 429, block } = policy.options
  const statusCode = isBanned ? 403 : (refusal.status === 'locked' ? block?.statusCode : undefined) ?? usual
  const ttl = waitMs ?? 0
  const after = format(toSeconds(ttl) * 1000, true)
  if (extras.errorResponseBuilder !== undefined) {
    return extras.errorResponseBuilder(reply.request, { statusCode, ban: isBanned, max, ttl, after })
  }
  return plainError(waitMs === undefined ? 'Rate limit exceeded' : `Rate limit exceeded, retry in ${after}`, statusCode)
}

/** Fastify would take a falsy error for success, and let the request through. */
export function asError (value: unknown): Error {
  return (value || new LimiterError('INVALID_RESULT',
    `errorResponseBuilder or a callback gave ${show(value)}, where an object or an error is needed.`)) as Error
}

function setHeaders (reply: FastifyReply, names: HeaderNames, decision: RouteDecision, resetMs?: number): void {
  if (names.limit !== undefined) reply.header(names.limit, decision.claim.rule.max)
  if (names.remaining !== undefined) reply.header(names.remaining, decision.remaining)
  if (names.reset !== undefined && resetMs !== undefined) reply.header(names.reset, toSeconds(resetMs))
}

/** A throw fails the request, as it does upstream. A rejection is logged, where upstream would crash. */
function notify (listener: RateLimitListener | undefined, reply: FastifyReply, { claim }: RouteDecision): void {
  if (listener === undefined) return
  const result: unknown = listener(reply.request, claim.client.given)
  if (!isPromise(result)) return
  const message = `fastify-limiter: a callback of '${claim.policy.name}' failed`
  result.then(undefined, err => reply.log.error({ err }, message))
}

/** The same name and fields as upstream's, since error handlers may send them. A stack would only cost time. */
function plainError (message: string, statusCode: number): Error {
  const { stackTraceLimit } = Error
  Reflect.set(Error, 'stackTraceLimit', 0)
  const error = new Error(message)
  Reflect.set(Error, 'stackTraceLimit', stackTraceLimit)
  return Object.assign(error, { statusCode })
}
