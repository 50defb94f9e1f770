// The headers, callbacks and errors of that plugin, for a request that the gate has judged.
import { format } from '@lukeed/ms'
import type { FastifyReply } from 'fastify'
import type { RateLimitListener } from '../../types/compat.ts'
import { LimiterError, show } from '../errors.ts'
import { toSeconds } from '../http/headers.ts'
import type { RouteVerdict } from '../http/route-policy.ts'
import { isLease } from '../limiter/grant.ts'
import { isPromise } from '../maybe-async.ts'
import { mannerOf, type HeaderNames, type Manner } from './manner.ts'
import type { Penalty } from './penalties.ts'

export function answerAdmitted (reply: FastifyReply, verdicts: readonly RouteVerdict[]): void {
  for (let index = 0; index < verdicts.length; index++) {
    const verdict = verdicts[index]
    const manner = mannerOf(verdict.claim.policy)
    if (manner === undefined || verdict.status !== 'fits') continue
    if (manner.admittedHeaders !== undefined && verdict.source !== 'nobody' && !verdict.claim.dryRun) {
      setHeaders(reply, manner.admittedHeaders, verdict, isLease(verdict) ? undefined : verdict.resetMs)
    }
    tell(manner.onExceeding, reply, verdict)
  }
}

/** Gives what the error handler is to get, or a promise of that. */
export function answerRefused (reply: FastifyReply, refusal: RouteVerdict, manner: Manner, penalty: Penalty): unknown {
  const { waitMs, isBanned } = penalty
  const { policy, rule: { max } } = refusal.claim
  // There the error alone carries the status.
  reply.raw.statusCode = 200
  tell(manner.onExceeded, reply, refusal)
  if (manner.refusedHeaders !== undefined) setHeaders(reply, manner.refusedHeaders, refusal, waitMs)
  if (manner.sendsRetryAfter && waitMs !== undefined) reply.header('retry-after', toSeconds(waitMs))
  else reply.removeHeader('retry-after')
  if (isBanned) tell(manner.onBanReach, reply, refusal)

  const { statusCode: usual = 429, block } = policy.options
  const statusCode = isBanned ? 403 : (refusal.status === 'locked' ? block?.statusCode : undefined) ?? usual
  const ttl = waitMs ?? 0
  const after = format(toSeconds(ttl) * 1000, true)
  if (manner.errorResponseBuilder !== undefined) {
    return manner.errorResponseBuilder(reply.request, { statusCode, ban: isBanned, max, ttl, after })
  }
  return plainError(waitMs === undefined ? 'Rate limit exceeded' : `Rate limit exceeded, retry in ${after}`, statusCode)
}

/** Fastify would take a falsy error for success, and let the request through. */
export function asError (value: unknown): Error {
  return (value || new LimiterError('INVALID_RESULT',
    `errorResponseBuilder or a callback gave ${show(value)}, where an object or an error is needed.`)) as Error
}

function setHeaders (reply: FastifyReply, names: HeaderNames, verdict: RouteVerdict, resetMs?: number): void {
  if (names.limit !== undefined) reply.header(names.limit, verdict.claim.rule.max)
  if (names.remaining !== undefined) reply.header(names.remaining, verdict.remaining)
  if (names.reset !== undefined && resetMs !== undefined) reply.header(names.reset, toSeconds(resetMs))
}

/** A throw fails the request, as it does there. A rejection, which there ends the process, is logged. */
function tell (listener: RateLimitListener | undefined, reply: FastifyReply, { claim }: RouteVerdict): void {
  if (listener === undefined) return
  const result: unknown = listener(reply.request, claim.client.given)
  if (!isPromise(result)) return
  const message = `fastify-limiter: a callback of '${claim.policy.name}' failed`
  result.then(undefined, err => reply.log.error({ err }, message))
}

/** Error handlers may send its name and fields, so it has no more of those than there. A stack would only be dear. */
function plainError (message: string, statusCode: number): Error {
  const { stackTraceLimit } = Error
  Reflect.set(Error, 'stackTraceLimit', 0)
  const error = new Error(message)
  Reflect.set(Error, 'stackTraceLimit', stackTraceLimit)
  return Object.assign(error, { statusCode })
}
