import { STATUS_CODES } from 'node:http'
import { format } from '@lukeed/ms'
import type { FastifyReply, FastifyRequest } from 'fastify'
import type { RefusalInfo } from '../../types/policy.ts'
import { LimiterError, show } from '../errors.ts'
import type { Refusal } from '../limiter/outcome.ts'
import { toSeconds } from './headers.ts'
import { RateLimitError } from './rate-limit-error.ts'
import type { RouteBid } from './route-policy.ts'

const PROBLEM_TYPES = 'https://iana.org/assignments/http-problem-types#'

/** Answers a refused request. `fail` hands a value to Fastify's error handler. */
export function refuse (request: FastifyRequest, reply: FastifyReply, refusal: Refusal<RouteBid>, fail: (error: unknown) => void): void {
  const { reason, retryAfterMs } = refusal
  const { onRejected, errorResponseBuilder } = refusal.bid.policy.options
  const statusCode = statusOf(refusal)
  // Not `reply.code`, which would also be the status of a redirect, and of an error that a callback throws.
  reply.raw.statusCode = statusCode
  if (retryAfterMs !== undefined) reply.header('retry-after', toSeconds(retryAfterMs))
  // Or the connection would idle, and hold up the shutdown.
  if (reason === 'closed' && request.raw.httpVersionMajor === 1) reply.header('connection', 'close')

  if (onRejected === undefined && errorResponseBuilder === undefined) answer(reply, refusal, statusCode, fail)
  else answerAsTold(request, reply, refusal, statusCode, fail).catch(fail)
}

function statusOf ({ reason, bid: { policy: { options } } }: Refusal<RouteBid>): number {
  if (reason === 'closed' || reason === 'store-unavailable') return 503
  return (reason === 'blocked' ? options.block?.statusCode : undefined) ?? options.statusCode ?? 429
}

const inWords = (retryAfterMs: number): string => format(toSeconds(retryAfterMs) * 1000, true)

function messageOf ({ reason, retryAfterMs }: Refusal): string {
  if (reason === 'closed') return 'The server is shutting down'
  if (reason === 'store-unavailable') return 'The rate limit cannot be checked'
  return retryAfterMs === undefined ? 'Rate limit exceeded' : `Rate limit exceeded, retry in ${inWords(retryAfterMs)}`
}

function answer (reply: FastifyReply, refusal: Refusal<RouteBid>, statusCode: number, fail: (error: unknown) => void): void {
  const { bid: { policy }, reason, retryAfterMs, violated } = refusal
  if (!policy.options.problemDetails) return fail(new RateLimitError(messageOf(refusal), { statusCode, policy: policy.name, reason, retryAfterMs }))

  const type = statusCode === 503 ? 'temporary-reduced-capacity' : reason === 'blocked' ? 'abnormal-usage-detected' : 'quota-exceeded'
  // Sent as text, so that neither an error handler nor a response schema reshapes it.
  reply.type('application/problem+json').send(JSON.stringify({
    type: PROBLEM_TYPES + type,
    title: STATUS_CODES[statusCode],
    status: statusCode,
    detail: messageOf(refusal),
    'violated-policies': violated.map(({ policy }) => policy.name)
  }))
}

async function answerAsTold (request: FastifyRequest, reply: FastifyReply, refusal: Refusal<RouteBid>, statusCode: number, fail: (error: unknown) => void): Promise<void> {
  const { bid: { policy, rule, client }, reason, retryAfterMs: ttl = 0 } = refusal
  const { onRejected, errorResponseBuilder } = policy.options
  const info: RefusalInfo = { statusCode, policy: policy.name, key: client.key, reason, max: rule.max, ttl, after: inWords(ttl), ban: reason === 'blocked' }

  if (onRejected !== undefined && await sendsReply(reply, () => onRejected(request, reply, info))) return
  if (errorResponseBuilder === undefined) return answer(reply, refusal, statusCode, fail)

  const body: unknown = await errorResponseBuilder(request, info)
  if (!body || (typeof body !== 'object' && typeof body !== 'string')) {
    throw new LimiterError('INVALID_RESULT', `the result of errorResponseBuilder in policy '${policy.name}' is ${show(body)}, but must be an object, an error or text.`)
  }
  if (!carriesStatus(body, statusCode)) reply.code(statusCode)
  fail(body)
}

const isErrorStatus = (status: unknown): boolean => typeof status === 'number' && status >= 400 && status <= 599

/** A builder may give one object for all refusals, whose statuses differ. */
const lentStatus = new WeakSet<object>()

/** Lends a body without a status one that is not serialized, for error handlers that take it from the error. */
function carriesStatus (body: string | { statusCode?: unknown }, statusCode: number): boolean {
  if (typeof body === 'string') return false
  if (body.statusCode !== undefined && !lentStatus.has(body)) return isErrorStatus(body.statusCode)
  lentStatus.add(body)
  return Reflect.defineProperty(body, 'statusCode', { value: statusCode, enumerable: false, configurable: true, writable: true })
}

/** `reply.sent` cannot tell, since it stays false while an `onSend` hook runs. */
async function sendsReply (reply: FastifyReply, call: () => unknown): Promise<boolean> {
  const { send, then } = reply
  let sending = false
  Object.assign(reply, {
    send (payload: unknown) {
      sending = true
      return send.call(reply, payload)
    },
    // A callback that returns the reply, as `reply.header()` does, would else wait for a response that waits for it.
    then: undefined
  })
  try {
    await call()
    return sending || reply.sent
  } finally {
    Object.assign(reply, { send, then })
  }
}
