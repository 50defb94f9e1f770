// The headers that tell a client of its quota, in each format.
import type { FastifyReply } from 'fastify'
import type { HeaderFormat } from '../../types/policy.ts'
import { isLease } from '../limiter/grant.ts'
import type { Decisions, PolicyDecision } from '../limiter/policy.ts'
import { isRefusal } from '../stores/decision.ts'
import { beforeHeadersLeave } from './internals/connection.ts'
import { headersOf } from './internals/fastify.ts'
import { decisionsOf, type Progress } from './progress.ts'

/** RFC 9651 allows integers of 15 digits. */
const LARGEST_INTEGER = 999_999_999_999_999
const DRAFTS = ['draft-6', 'draft-11', 'draft-12'] as const
const REDIRECTS = [301, 302, 303, 307, 308]

/** The names to send the limit, the remainder and the reset under. `false` leaves one out. */
export type HeaderNames = ReadonlyArray<string | false>

export const X_RATELIMIT = ['x-ratelimit-limit', 'x-ratelimit-remaining', 'x-ratelimit-reset']
export const DRAFT_6 = ['ratelimit-limit', 'ratelimit-remaining', 'ratelimit-reset']

type Refusal = PolicyDecision | undefined

export const toSeconds = (milliseconds: number): number => Math.ceil(milliseconds / 1000)

/** Describes all decisions on the request so far. */
export function setHeaders (progress: Progress): void {
  const { reply, admission: { refusal } } = progress
  const decisions = decisionsOf(progress)
  setFigures(reply, X_RATELIMIT, decisionToShow(decisions, refusal, 'x-ratelimit'))
  if (decisions.some(showsDraft)) setDraftHeaders(reply, decisions, refusal)
}

const showsDraft = (decision: PolicyDecision) =>
  decision.claim.policy.options.headers !== undefined && DRAFTS.some(draft => shows(decision, draft))

/** Clients learn nothing of a dry run, and a request that an outage let through uncounted has no figures. */
export const isShown = ({ claim, source }: PolicyDecision): boolean => source !== 'nobody' && !claim.dryRun

function shows (decision: PolicyDecision, format: HeaderFormat): boolean {
  const { headers = 'x-ratelimit' } = decision.claim.policy.options
  return isShown(decision) && (Array.isArray(headers) ? headers.includes(format) : headers === format)
}

/** For a format that describes one policy: the one that refused, or else the tightest. */
function decisionToShow (decisions: Decisions, refusal: Refusal, format: HeaderFormat): PolicyDecision | undefined {
  if (refusal !== undefined && shows(refusal, format)) return refusal
  let found: PolicyDecision | undefined
  for (const decision of decisions) if (shows(decision, format)) found = tighter(found, decision)
  return found
}

/** The one that has fewer such requests left, or else resets later. Free slots tell a client less than any rate. */
export function tighter (one: PolicyDecision | undefined, other: PolicyDecision): PolicyDecision {
  if (one === undefined) return other
  if (isLease(one) !== isLease(other)) return isLease(one) ? other : one
  return (requestsLeft(other) - requestsLeft(one) || one.resetMs - other.resetMs) < 0 ? other : one
}

const requestsLeft = ({ remaining, claim: { cost } }: PolicyDecision) =>
  cost === 0 ? Infinity : Math.floor(remaining / cost)

/** In seconds. On a refusal it equals `Retry-After`, so that the two never disagree. Concurrency has none. */
function resetOf (decision: PolicyDecision): number | undefined {
  const { status, waitMs, resetMs } = decision
  if (isRefusal(status) && waitMs !== Infinity) return toSeconds(waitMs)
  // A client that is refused with a reset of 0 would retry at once, and for ever.
  return isLease(decision) || (isRefusal(status) && resetMs === 0) ? undefined : toSeconds(resetMs)
}

/** For the formats that have a header for each figure. It replaces all that an earlier hook has set. */
export function setFigures (reply: FastifyReply, names: HeaderNames, decision: PolicyDecision | undefined): void {
  if (decision === undefined) return
  // By index, since an array pattern runs an iterator for each request.
  const { 0: limit, 1: remaining, 2: reset } = names
  const seconds = resetOf(decision)
  const headers = headersOf(reply)
  if (limit) headers[limit] = decision.claim.rule.max
  if (remaining) headers[remaining] = decision.remaining
  if (!reset) return
  if (seconds !== undefined) headers[reset] = seconds
  else if (reset in headers) reply.removeHeader(reset)
}

function setDraftHeaders (reply: FastifyReply, decisions: Decisions, refusal: Refusal): void {
  const single = decisionToShow(decisions, refusal, 'draft-6')
  const listed = decisions.filter(decision => shows(decision, 'draft-11') || shows(decision, 'draft-12'))
  setFigures(reply, DRAFT_6, single)
  if (listed.length > 0) reply.header('ratelimit', listed.map(stateItem).join(', '))
  // Draft 6 has this header too, in another syntax. An earlier hook may have set it for another policy.
  const policy = listed.map(policyItem).join(', ') || (single && draft6Policy(single))
  if (policy) reply.header('ratelimit-policy', policy)
  else reply.removeHeader('ratelimit-policy')

  // A client that reads "0 left" on a redirect would not follow it.
  beforeHeadersLeave(reply, () => {
    if (!REDIRECTS.includes(reply.statusCode)) return
    for (const name of ['ratelimit', 'ratelimit-policy', ...DRAFT_6]) {
      reply.removeHeader(name).raw.removeHeader(name)
    }
  })
}

/** Draft 6 requires the window. */
function draft6Policy (decision: PolicyDecision): string {
  const window = parameter('w', windowOf(decision))
  return window && Math.min(decision.claim.rule.max, LARGEST_INTEGER) + window
}

const parameter = (name: string, value: number | undefined) =>
  value === undefined ? '' : `;${name}=${Math.min(value, LARGEST_INTEGER)}`

function stateItem (decision: PolicyDecision): string {
  const { claim: { policy, cost }, remaining } = decision
  const reset = resetOf(decision)
  const draft11 = parameter('r', remaining) + parameter('t', reset)
  const draft12 = parameter('a', remaining) + parameter('w', reset) + parameter('c', cost)
  return `"${policy.name}"${shows(decision, 'draft-11') ? draft11 : ''}${shows(decision, 'draft-12') ? draft12 : ''}`
}

function policyItem (decision: PolicyDecision): string {
  const { policy, rule } = decision.claim
  const unit = isLease(decision) ? ';qu="concurrent-requests"' : ''
  return `"${policy.name}"${parameter('q', rule.max)}${unit}${parameter('w', windowOf(decision))}`
}

/** Whole seconds or nothing, since a rounded window would state another rate. Months and years differ in length. */
function windowOf ({ claim: { rule: { windowMs }, policy } }: PolicyDecision): number | undefined {
  const { period } = policy.options
  return windowMs > 0 && windowMs % 1000 === 0 && period !== 'month' && period !== 'year' ? windowMs / 1000 : undefined
}
