import type { FastifyReply } from 'fastify'
import type { HeaderFormat } from '../../types/policy.ts'
import { isLease } from '../limiter/grant.ts'
import { isTighter } from '../limiter/result.ts'
import { isRefusal } from '../stores/verdict.ts'
import { headersOf } from './internals/reply-headers.ts'
import type { RouteVerdict } from './route-policy.ts'

/** RFC 9651 allows integers of 15 digits. */
const LARGEST_INTEGER = 999_999_999_999_999

const X_RATELIMIT = { limit: 'x-ratelimit-limit', remaining: 'x-ratelimit-remaining', reset: 'x-ratelimit-reset' }
const DRAFT_6 = { limit: 'ratelimit-limit', remaining: 'ratelimit-remaining', reset: 'ratelimit-reset' }

type Verdicts = readonly RouteVerdict[]
type Refusal = RouteVerdict | undefined

export const toSeconds = (milliseconds: number): number => Math.ceil(milliseconds / 1000)

/** Describes all verdicts on the request so far. `refusal` is the one that answers for a refused request. */
export function setHeaders (
  reply: FastifyReply, formats: readonly HeaderFormat[], verdicts: Verdicts, refusal?: RouteVerdict
): void {
  let hasDraft = false
  for (let index = 0; index < formats.length; index++) {
    const format = formats[index]
    hasDraft ||= format !== 'x-ratelimit'
    if (format !== 'x-ratelimit' && format !== 'draft-6') continue
    const verdict = verdictToShow(verdicts, refusal, format)
    if (verdict !== undefined) setFigures(reply, format === 'draft-6' ? DRAFT_6 : X_RATELIMIT, verdict)
  }
  if (hasDraft) setLists(reply, verdicts, refusal)
}

/** Clients learn nothing of a dry run, and a request that an outage let through uncounted has no figures. */
export const isShown = ({ claim, source }: RouteVerdict): boolean => source !== 'nobody' && !claim.dryRun

const shows = (verdict: RouteVerdict, format: HeaderFormat): boolean =>
  isShown(verdict) && verdict.claim.policy.hasFormat(format)

/** For a format that describes one policy: the one that refused, or else the tightest. */
function verdictToShow (verdicts: Verdicts, refusal: Refusal, format: HeaderFormat): RouteVerdict | undefined {
  if (refusal !== undefined && shows(refusal, format)) return refusal
  let found: RouteVerdict | undefined
  for (let index = 0; index < verdicts.length; index++) {
    if (shows(verdicts[index], format) && isTighter(verdicts[index], found)) found = verdicts[index]
  }
  return found
}

/** In seconds. On a refusal it equals `Retry-After`, so that the two never disagree. Concurrency has none. */
function resetOf (verdict: RouteVerdict): number | undefined {
  if (isRefusal(verdict.status) && verdict.waitMs !== Infinity) return toSeconds(verdict.waitMs)
  return isLease(verdict) ? undefined : toSeconds(verdict.resetMs)
}

/** For the formats that have a header for each figure. It replaces all that an earlier stage has set. */
function setFigures (reply: FastifyReply, names: typeof DRAFT_6, verdict: RouteVerdict): void {
  const reset = resetOf(verdict)
  const headers = headersOf(reply)
  headers[names.limit] = verdict.claim.rule.max
  headers[names.remaining] = verdict.remaining
  if (reset !== undefined) headers[names.reset] = reset
  else if (headers[names.reset] !== undefined) reply.removeHeader(names.reset)
}

/** Sets `RateLimit`, and `RateLimit-Policy`, which draft 6 shares with the later drafts in another syntax. */
function setLists (reply: FastifyReply, verdicts: Verdicts, refusal: Refusal): void {
  const listed = verdicts.filter(verdict => shows(verdict, 'draft-11') || shows(verdict, 'draft-12'))
  if (listed.length > 0) {
    reply.header('ratelimit', listed.map(stateItem).join(', '))
    reply.header('ratelimit-policy', listed.map(policyItem).join(', '))
    return
  }
  const verdict = verdictToShow(verdicts, refusal, 'draft-6')
  if (verdict === undefined) return
  const window = windowOf(verdict)
  // Draft 6 requires the window. An earlier stage may have described another policy.
  if (window === undefined) reply.removeHeader('ratelimit-policy')
  else reply.header('ratelimit-policy', Math.min(verdict.claim.rule.max, LARGEST_INTEGER) + parameter('w', window))
}

const parameter = (name: string, value: number | undefined): string =>
  value === undefined ? '' : `;${name}=${Math.min(value, LARGEST_INTEGER)}`

function stateItem (verdict: RouteVerdict): string {
  const { claim: { policy, cost }, remaining } = verdict
  const reset = resetOf(verdict)
  const draft11 = parameter('r', remaining) + parameter('t', reset)
  const draft12 = parameter('a', remaining) + parameter('w', reset) + parameter('c', cost)
  return `"${policy.name}"${shows(verdict, 'draft-11') ? draft11 : ''}${shows(verdict, 'draft-12') ? draft12 : ''}`
}

function policyItem (verdict: RouteVerdict): string {
  const { policy, rule } = verdict.claim
  const unit = isLease(verdict) ? ';qu="concurrent-requests"' : ''
  return `"${policy.name}"${parameter('q', rule.max)}${unit}${parameter('w', windowOf(verdict))}`
}

/** Whole seconds or nothing, since a rounded window would state another rate. Months and years differ in length. */
function windowOf ({ claim: { rule: { windowMs }, policy } }: RouteVerdict): number | undefined {
  const { period } = policy.options
  return windowMs > 0 && windowMs % 1000 === 0 && period !== 'month' && period !== 'year' ? windowMs / 1000 : undefined
}
