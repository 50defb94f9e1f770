import type { FastifyReply } from 'fastify'
import type { HeaderFormat } from '../../types/policy.ts'
import { isLease } from '../limiter/grant.ts'
import { isTighter } from '../limiter/result.ts'
import { isRefusal } from '../stores/decision.ts'
import { headersOf } from './internals/reply-headers.ts'
import type { RouteDecision } from './route-policy.ts'

/** RFC 9651 allows integers of 15 digits. */
const LARGEST_INTEGER = 999_999_999_999_999

const X_RATELIMIT = { limit: 'x-ratelimit-limit', remaining: 'x-ratelimit-remaining', reset: 'x-ratelimit-reset' }
const DRAFT_6 = { limit: 'ratelimit-limit', remaining: 'ratelimit-remaining', reset: 'ratelimit-reset' }

type Decisions = readonly RouteDecision[]
type Refusal = RouteDecision | undefined

export const toSeconds = (milliseconds: number): number => Math.ceil(milliseconds / 1000)

/** Describes all decisions on the request so far. `refusal` is the one that answers for a refused request. */
export function setHeaders (
  reply: FastifyReply, formats: readonly HeaderFormat[], decisions: Decisions, refusal?: RouteDecision
): void {
  let hasDraft = false
  for (let index = 0; index < formats.length; index++) {
    const format = formats[index]
    hasDraft ||= format !== 'x-ratelimit'
    if (format !== 'x-ratelimit' && format !== 'draft-6') continue
    const decision = decisionToShow(decisions, refusal, format)
    if (decision !== undefined) setFigures(reply, format === 'draft-6' ? DRAFT_6 : X_RATELIMIT, decision)
  }
  if (hasDraft) setLists(reply, decisions, refusal)
}

/** Clients learn nothing of a dry run, and a request that an outage let through uncounted has no figures. */
export const isShown = ({ claim, source }: RouteDecision): boolean => source !== 'nobody' && !claim.dryRun

const shows = (decision: RouteDecision, format: HeaderFormat): boolean =>
  isShown(decision) && decision.claim.policy.hasFormat(format)

/** For a format that describes one policy: the one that refused, or else the tightest. */
function decisionToShow (decisions: Decisions, refusal: Refusal, format: HeaderFormat): RouteDecision | undefined {
  if (refusal !== undefined && shows(refusal, format)) return refusal
  let found: RouteDecision | undefined
  for (let index = 0; index < decisions.length; index++) {
    if (shows(decisions[index], format) && isTighter(decisions[index], found)) found = decisions[index]
  }
  return found
}

/** In seconds. On a refusal it equals `Retry-After`, so that the two never disagree. Concurrency has none. */
function resetOf (decision: RouteDecision): number | undefined {
  if (isRefusal(decision.status) && decision.waitMs !== Infinity) return toSeconds(decision.waitMs)
  return isLease(decision) ? undefined : toSeconds(decision.resetMs)
}

/** For the formats that have a header for each figure. It replaces all that an earlier stage has set. */
function setFigures (reply: FastifyReply, names: typeof DRAFT_6, decision: RouteDecision): void {
  const reset = resetOf(decision)
  const headers = headersOf(reply)
  headers[names.limit] = decision.claim.rule.max
  headers[names.remaining] = decision.remaining
  if (reset !== undefined) headers[names.reset] = reset
  else if (headers[names.reset] !== undefined) reply.removeHeader(names.reset)
}

/** Sets `RateLimit`, and `RateLimit-Policy`, which draft 6 shares with the later drafts in another syntax. */
function setLists (reply: FastifyReply, decisions: Decisions, refusal: Refusal): void {
  const listed = decisions.filter(decision => shows(decision, 'draft-11') || shows(decision, 'draft-12'))
  if (listed.length > 0) {
    reply.header('ratelimit', listed.map(stateItem).join(', '))
    reply.header('ratelimit-policy', listed.map(policyItem).join(', '))
    return
  }
  const decision = decisionToShow(decisions, refusal, 'draft-6')
  if (decision === undefined) return
  const window = windowOf(decision)
  // Draft 6 requires the window. An earlier stage may have described another policy.
  if (window === undefined) reply.removeHeader('ratelimit-policy')
  else reply.header('ratelimit-policy', Math.min(decision.claim.rule.max, LARGEST_INTEGER) + parameter('w', window))
}

const parameter = (name: string, value: number | undefined): string =>
  value === undefined ? '' : `;${name}=${Math.min(value, LARGEST_INTEGER)}`

function stateItem (decision: RouteDecision): string {
  const { claim: { policy, cost }, remaining } = decision
  const reset = resetOf(decision)
  const draft11 = parameter('r', remaining) + parameter('t', reset)
  const draft12 = parameter('a', remaining) + parameter('w', reset) + parameter('c', cost)
  return `"${policy.name}"${shows(decision, 'draft-11') ? draft11 : ''}${shows(decision, 'draft-12') ? draft12 : ''}`
}

function policyItem (decision: RouteDecision): string {
  const { policy, rule } = decision.claim
  const unit = isLease(decision) ? ';qu="concurrent-requests"' : ''
  return `"${policy.name}"${parameter('q', rule.max)}${unit}${parameter('w', windowOf(decision))}`
}

/** Whole seconds or nothing, since a rounded window would state another rate. Months and years differ in length. */
function windowOf ({ claim: { rule: { windowMs }, policy } }: RouteDecision): number | undefined {
  const { period } = policy.options
  return windowMs > 0 && windowMs % 1000 === 0 && period !== 'month' && period !== 'year' ? windowMs / 1000 : undefined
}
