// The answer to a refused request.
import { STATUS_CODES } from 'node:http'
import { format } from '@lukeed/ms'
import type { FastifyReply } from 'fastify'
import type { RefusalReason } from '../../types/policy.ts'
import { LimiterError, show } from '../errors.ts'
import type { Admission } from '../limiter/admission.ts'
import type { Decisions, PolicyDecision } from '../limiter/policy.ts'
import { reasonOf, retryAfterOf } from '../limiter/result.ts'
import type { PolicyOptions } from '../options/policy-options.ts'
import { refuses } from '../stores/decision.ts'
import { logAsInfo } from './closing.ts'
import { toSeconds } from './headers.ts'
import { headersOf, sendsReply } from './internals/fastify.ts'
import { RateLimitError } from './rate-limit-error.ts'

const PROBLEM_TYPES = 'https://iana.org/assignments/http-problem-types#'

/** Hands a value to Fastify's error handler. */
type Fail = (error: unknown) => void

export function refuse (reply: FastifyReply, admission: Admission, fail: Fail): void {
  const decision = admission.refusal!
  const { policy: { name: policy, options }, client, rule } = decision.claim
  const { onRejected, errorResponseBuilder } = client.options
  const reason = reasonOf(decision)!
  const retryAfterMs = retryAfterOf(decision)
  const statusCode = statusOf(reason, options)
  const error = new RateLimitError(messageOf(decision, reason), { statusCode, policy, reason, retryAfterMs })

  // Not `reply.code`, which would also be the status of a redirect, and of an error that a callback throws.
  reply.raw.statusCode = statusCode
  if (retryAfterMs !== undefined) headersOf(reply)['retry-after'] = toSeconds(retryAfterMs)
  if (onRejected === undefined && errorResponseBuilder === undefined) answer()
  else answerWithCallbacks().catch(fail)

  function answer (): void {
    if (options.problemDetails) sendProblem(reply, error, admission.decisions)
    else sendError(error)
  }

  function sendError (body: Body): void {
    if (reason === 'closed') logAsInfo(reply, body)
    fail(body)
  }

  async function answerWithCallbacks (): Promise<void> {
    const ttl = retryAfterMs ?? 0
    const ban = reason === 'blocked'
    const info = { statusCode, policy, key: client.key, reason, max: rule.max, ttl, after: inWords(ttl), ban }
    if (onRejected !== undefined && await sendsReply(reply, () => onRejected(reply.request, reply, info))) return
    if (errorResponseBuilder === undefined) return answer()

    const body: unknown = await errorResponseBuilder(reply.request, info)
    if (!body || (typeof body !== 'object' && typeof body !== 'string')) {
      throw new LimiterError('INVALID_RESULT', `the result of errorResponseBuilder in policy '${policy}' is ` +
        `${show(body)}, but must be an object, an error or text.`)
    }
    if (!carriesStatus(body, statusCode)) reply.code(statusCode)
    sendError(withSendableStatus(body, statusCode))
  }
}

export function statusOf (reason: RefusalReason, options: PolicyOptions): number {
  if (reason === 'closed' || reason === 'store-unavailable') return 503
  return (reason === 'blocked' ? options.block?.statusCode : undefined) ?? options.statusCode ?? 429
}

export const inWords = (waitMs: number): string => format(toSeconds(waitMs) * 1000, true)

export const overLimitMessage = (waitMs: number | undefined): string =>
  waitMs === undefined ? 'Rate limit exceeded' : `Rate limit exceeded, retry in ${inWords(waitMs)}`

function messageOf (decision: PolicyDecision, reason: RefusalReason): string {
  if (reason === 'closed') return 'The server is shutting down'
  if (reason === 'store-unavailable') return 'The rate limit cannot be checked'
  const { cost, rule } = decision.claim
  if (reason === 'cost' && rule.max > 0) {
    return `Rate limit exceeded, the cost of ${cost} is above the limit of ${rule.largestCost}`
  }
  return overLimitMessage(retryAfterOf(decision))
}

function sendProblem (reply: FastifyReply, error: RateLimitError, decisions: Decisions): void {
  const { statusCode, reason, message } = error
  const overLimit = reason === 'blocked' ? 'abnormal-usage-detected' : 'quota-exceeded'
  // Sent as text, so that neither an error handler nor a response schema reshapes it.
  reply.type('application/problem+json').send(JSON.stringify({
    type: PROBLEM_TYPES + (statusCode === 503 ? 'temporary-reduced-capacity' : overLimit),
    title: STATUS_CODES[statusCode],
    status: statusCode,
    detail: message,
    'violated-policies': decisions.filter(refuses).map(({ claim }) => claim.policy.name)
  }))
}

/** What `errorResponseBuilder` gives. */
type Body = string | { statusCode?: unknown }

const isErrorStatus = (status: unknown) => typeof status === 'number' && status >= 400 && status <= 599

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
