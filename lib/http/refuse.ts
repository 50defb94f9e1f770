import { STATUS_CODES } from 'node:http'
import { format } from '@lukeed/ms'
import type { FastifyReply } from 'fastify'
import type { RefusalInfo, RefusalReason } from '../../types/policy.ts'
import { LimiterError, show } from '../errors.ts'
import type { Admission } from '../limiter/admission.ts'
import { reasonOf, retryAfterOf } from '../limiter/result.ts'
import { refuses } from '../stores/decision.ts'
import { logAsInfo } from './closing.ts'
import { toSeconds } from './headers.ts'
import { headersOf } from './internals/reply-headers.ts'
import { sendsReply } from './internals/sends-reply.ts'
import { RateLimitError } from './rate-limit-error.ts'
import type { RoutePolicy } from './route-policy.ts'

const PROBLEM_TYPES = 'https://iana.org/assignments/http-problem-types#'

/** Hands a value to Fastify's error handler. */
type Fail = (error: unknown) => void

interface Refusal {
  readonly admission: Admission<RoutePolicy>
  readonly statusCode: number
  readonly policy: string
  readonly reason: RefusalReason
  readonly retryAfterMs: number | undefined
}

/** Answers a refused request. */
export function refuse (reply: FastifyReply, admission: Admission<RoutePolicy>, fail: Fail): void {
  const decision = admission.refusal!
  const { policy } = decision.claim
  const reason = reasonOf(decision)!
  const retryAfterMs = retryAfterOf(decision)
  const refusal = { admission, statusCode: statusOf(reason, policy), policy: policy.name, reason, retryAfterMs }

  // Not `reply.code`, which would also be the status of a redirect, and of an error that a callback throws.
  reply.raw.statusCode = refusal.statusCode
  if (retryAfterMs !== undefined) headersOf(reply)['retry-after'] = toSeconds(retryAfterMs)

  const { onRejected, errorResponseBuilder } = policy.options
  if (onRejected === undefined && errorResponseBuilder === undefined) answer(reply, refusal, fail)
  else answerWithCallbacks(reply, refusal, fail).catch(fail)
}

function statusOf (reason: RefusalReason, { options }: RoutePolicy): number {
  if (reason === 'closed' || reason === 'store-unavailable') return 503
  return (reason === 'blocked' ? options.block?.statusCode : undefined) ?? options.statusCode ?? 429
}

const inWords = (retryAfterMs: number): string => format(toSeconds(retryAfterMs) * 1000, true)

function messageOf ({ admission, reason, retryAfterMs }: Refusal): string {
  if (reason === 'closed') return 'The server is shutting down'
  if (reason === 'store-unavailable') return 'The rate limit cannot be checked'
  const { cost, rule } = admission.refusal!.claim
  if (reason === 'cost' && rule.max > 0) {
    return `Rate limit exceeded, the cost of ${cost} is above the limit of ${rule.largestCost}`
  }
  return retryAfterMs === undefined ? 'Rate limit exceeded' : `Rate limit exceeded, retry in ${inWords(retryAfterMs)}`
}

function answer (reply: FastifyReply, refusal: Refusal, fail: Fail): void {
  if (refusal.admission.refusal!.claim.policy.options.problemDetails) sendProblem(reply, refusal)
  else sendError(reply, refusal, new RateLimitError(messageOf(refusal), refusal), fail)
}

function sendError (reply: FastifyReply, { reason }: Refusal, error: Body, fail: Fail): void {
  if (reason === 'closed') logAsInfo(reply, error)
  fail(error)
}

function sendProblem (reply: FastifyReply, refusal: Refusal): void {
  const { admission, statusCode, reason } = refusal
  const violated = admission.decisions.filter(refuses)
  const overLimit = reason === 'blocked' ? 'abnormal-usage-detected' : 'quota-exceeded'
  // Sent as text, so that neither an error handler nor a response schema reshapes it.
  reply.type('application/problem+json').send(JSON.stringify({
    type: PROBLEM_TYPES + (statusCode === 503 ? 'temporary-reduced-capacity' : overLimit),
    title: STATUS_CODES[statusCode],
    status: statusCode,
    detail: messageOf(refusal),
    'violated-policies': violated.map(({ claim }) => claim.policy.name)
  }))
}

async function answerWithCallbacks (reply: FastifyReply, refusal: Refusal, fail: Fail): Promise<void> {
  const { admission, statusCode, policy, reason, retryAfterMs: ttl = 0 } = refusal
  const { claim } = admission.refusal!
  const { onRejected, errorResponseBuilder } = claim.policy.options
  const [key, max, ban] = [claim.client.key, claim.rule.max, reason === 'blocked']
  const info: RefusalInfo = { statusCode, policy, key, reason, max, ttl, after: inWords(ttl), ban }

  if (onRejected !== undefined && await sendsReply(reply, () => onRejected(reply.request, reply, info))) return
  if (errorResponseBuilder === undefined) return answer(reply, refusal, fail)

  const body: unknown = await errorResponseBuilder(reply.request, info)
  if (!body || (typeof body !== 'object' && typeof body !== 'string')) {
    throw new LimiterError('INVALID_RESULT', `the result of errorResponseBuilder in policy '${policy}' is ` +
      `${show(body)}, but must be an object, an error or text.`)
  }
  if (!carriesStatus(body, statusCode)) reply.code(statusCode)
  sendError(reply, refusal, withSendableStatus(body, statusCode), fail)
}

type Body = string | { statusCode?: unknown }

const isErrorStatus = (status: unknown): boolean => typeof status === 'number' && status >= 400 && status <= 599

/** Bodies whose `statusCode` is ours. A builder may return one object each time, so it must be set again. */
const lentStatus = new WeakSet<object>()

/**
 * Whether the body carries an error status. One that has none gets a non-enumerable `statusCode`, which error handlers
 * can read but JSON leaves out.
 */
function carriesStatus (body: Body, statusCode: number): boolean {
  if (typeof body === 'string') return false
  if (body.statusCode !== undefined && !lentStatus.has(body)) return isErrorStatus(body.statusCode)
  lentStatus.add(body)
  const hidden = { value: statusCode, enumerable: false, configurable: true, writable: true }
  return Reflect.defineProperty(body, 'statusCode', hidden)
}

/** Older versions of Fastify would send an app's own code, such as 4290, as the HTTP status, and fail. */
function withSendableStatus (body: Body, statusCode: number): Body {
  if (typeof body === 'string' || !(Number(body.statusCode) > 599)) return body
  return Object.create(body, { statusCode: { value: statusCode }, toJSON: { value: () => body } })
}
