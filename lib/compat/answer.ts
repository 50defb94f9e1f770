// Upstream's headers, callbacks and errors, for a request that the gate has judged.
import type { FastifyReply } from 'fastify'
import type { RateLimitListener } from '../../types/compat.ts'
import { fail, passGate, type Done } from '../http/gate.ts'
import { isShown, setFigures, tighter, toSeconds } from '../http/headers.ts'
import { PROGRESS, type LimitedRequest } from '../http/progress.ts'
import { errorSettings, RateLimitError } from '../http/rate-limit-error.ts'
import { inWords, overLimitMessage, statusOf } from '../http/refuse.ts'
import type { Decisions, PolicyDecision } from '../limiter/policy.ts'
import { reasonOf } from '../limiter/result.ts'
import { attempt } from '../maybe-async.ts'
import { penalise, type Penalty } from './penalties.ts'
import { extrasOf } from './translate.ts'

/** Takes a request through a stage that is not empty, and then answers as upstream does. */
export const limitAsUpstream: typeof passGate = (stage, reply, done) => {
  passGate(stage, reply, error => {
    const admission = (reply.request as LimitedRequest)[PROGRESS]?.admission
    if (error === undefined) return answerAdmitted(reply, admission!.decisions, done)
    const refusal = admission?.refusal
    const isOverLimit = error instanceof RateLimitError && !['closed', 'store-unavailable'].includes(error.reason)
    // The gate's 503s, and the refusals of named policies, go on as they are.
    if (!isOverLimit || !refusal || !extrasOf(refusal.claim.policy)) return done(error)
    const send = fail.bind(null, done)
    penalise(refusal, false).then(penalty => answerRefused(reply, refusal, penalty)).then(send, send)
  })
}

function answerAdmitted (reply: FastifyReply, decisions: Decisions, done: Done): void {
  let tightest: PolicyDecision | undefined
  try {
    for (const decision of decisions) {
      const extras = extrasOf(decision.claim.client)
      if (extras === undefined || decision.status !== 'fits') continue
      if (extras.admittedHeaders && isShown(decision) && (tightest = tighter(tightest, decision)) === decision) {
        setFigures(reply, extras.admittedHeaders, decision)
      }
      notify(extras.onExceeding, reply, decision)
    }
  } catch (error) {
    return fail(done, error)
  }
  done()
}

/** Gives what the error handler is to get, or a promise of that. */
function answerRefused (reply: FastifyReply, refusal: PolicyDecision, { waitMs, isBanned }: Penalty): unknown {
  const { policy, client, rule: { max } } = refusal.claim
  const { onExceeded, onBanReach, refusedHeaders, sendsRetryAfter, errorResponseBuilder } = extrasOf(client)!
  // Undoes the gate's 429. Upstream, the error alone carries the status.
  reply.raw.statusCode = 200
  notify(onExceeded, reply, refusal)
  if (refusedHeaders) setFigures(reply, refusedHeaders, { ...refusal, waitMs: waitMs ?? Infinity })
  if (sendsRetryAfter && waitMs !== undefined) reply.header('retry-after', toSeconds(waitMs))
  else reply.removeHeader('retry-after')
  if (isBanned) notify(onBanReach, reply, refusal)

  const statusCode = isBanned ? 403 : statusOf(reasonOf(refusal)!, policy.options)
  const ttl = waitMs ?? 0
  return errorResponseBuilder
    ? errorResponseBuilder(reply.request, { statusCode, ban: isBanned, max, ttl, after: inWords(ttl) })
    : plainError(overLimitMessage(waitMs), statusCode)
}

/** A throw fails the request, as upstream, but for a dry run. A rejection is logged, where upstream would crash. */
function notify (listener: RateLimitListener | undefined, reply: FastifyReply, { claim }: PolicyDecision): void {
  if (listener === undefined) return
  const call = (): unknown => listener(reply.request, claim.client.given)
  const result = claim.dryRun ? Promise.resolve().then(call) : call()
  attempt(() => result, err => reply.log.error({ err }, `fastify-limiter: a callback of '${claim.policy.name}' failed`))
}

/** The same name and fields as upstream's, since error handlers may send them. A stack would only cost time. */
function plainError (message: string, statusCode: number): Error {
  const { stackTraceLimit } = errorSettings
  errorSettings.stackTraceLimit = 0
  const error = new Error(message)
  errorSettings.stackTraceLimit = stackTraceLimit
  return Object.assign(error, { statusCode })
}
