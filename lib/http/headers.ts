import type { FastifyReply } from 'fastify'
import type { HeaderFormat } from '../../types/policy.ts'
import { isTighter, retryAfterOf } from '../limiter/bid.ts'
import type { RouteBid } from './route-policy.ts'

/** RFC 9651 allows integers of 15 digits. */
const LARGEST_INTEGER = 999_999_999_999_999

export const toSeconds = (milliseconds: number): number => Math.ceil(milliseconds / 1000)

/** Describes all bids of the request so far. `refusing` is the one that answers for a refusal. */
export function setHeaders (reply: FastifyReply, formats: readonly HeaderFormat[], bids: readonly RouteBid[], refusing?: RouteBid): void {
  for (const format of formats) {
    if (format === 'draft-11' || format === 'draft-12') continue
    const bid = spokesman(bids, refusing, format)
    if (bid !== undefined) setSingle(reply, format === 'draft-6' ? DRAFT_6 : X_RATELIMIT, bid)
  }
  if (formats.length !== 1 || formats[0] !== 'x-ratelimit') setLists(reply, bids, refusing)
}

/** A verdict that nobody counted has no figures, and none are made up. */
const shows = ({ policy, verdict }: RouteBid, format: HeaderFormat): boolean => verdict.source !== 'nobody' && policy.formats.includes(format)

/** For a format that describes one policy: the one that refused, or else the tightest. */
function spokesman (bids: readonly RouteBid[], refusing: RouteBid | undefined, format: HeaderFormat): RouteBid | undefined {
  if (refusing !== undefined && shows(refusing, format)) return refusing
  let found: RouteBid | undefined
  for (const bid of bids) if (shows(bid, format) && isTighter(bid, found)) found = bid
  return found
}

/** For a policy that refuses it is the `Retry-After`, so that the two never disagree. A slot has no time. */
function resetOf (bid: RouteBid): number | undefined {
  const retryAfterMs = bid.reason === undefined ? undefined : retryAfterOf(bid)
  if (retryAfterMs !== undefined) return toSeconds(retryAfterMs)
  return bid.rule.algorithm.leases ? undefined : toSeconds(bid.verdict.resetMs)
}

const X_RATELIMIT = { limit: 'x-ratelimit-limit', remaining: 'x-ratelimit-remaining', reset: 'x-ratelimit-reset' }
const DRAFT_6 = { limit: 'ratelimit-limit', remaining: 'ratelimit-remaining', reset: 'ratelimit-reset' }

function setSingle (reply: FastifyReply, names: typeof DRAFT_6, bid: RouteBid): void {
  const reset = resetOf(bid)
  reply.header(names.limit, bid.rule.max)
  reply.header(names.remaining, bid.verdict.remaining)
  if (reset === undefined) reply.removeHeader(names.reset)
  else reply.header(names.reset, reset)
}

/** Sets `RateLimit`, and `RateLimit-Policy`, which draft 6 shares with the later drafts in another syntax. */
function setLists (reply: FastifyReply, bids: readonly RouteBid[], refusing: RouteBid | undefined): void {
  const listed = bids.filter(bid => shows(bid, 'draft-11') || shows(bid, 'draft-12'))
  if (listed.length > 0) {
    reply.header('ratelimit', listed.map(stateItem).join(', '))
    reply.header('ratelimit-policy', listed.map(policyItem).join(', '))
    return
  }
  const bid = spokesman(bids, refusing, 'draft-6')
  if (bid !== undefined) reply.header('ratelimit-policy', Math.min(bid.rule.max, LARGEST_INTEGER) + parameter('w', windowOf(bid)))
}

const parameter = (name: string, value: number | undefined): string => value === undefined ? '' : `;${name}=${Math.min(value, LARGEST_INTEGER)}`

function stateItem (bid: RouteBid): string {
  const { policy, verdict: { remaining }, cost } = bid
  const reset = resetOf(bid)
  const draft11 = shows(bid, 'draft-11') ? parameter('r', remaining) + parameter('t', reset) : ''
  const draft12 = shows(bid, 'draft-12') ? parameter('a', remaining) + parameter('w', reset) + parameter('c', cost) : ''
  return `"${policy.name}"${draft11}${draft12}`
}

function policyItem (bid: RouteBid): string {
  const unit = bid.rule.algorithm.leases ? ';qu="concurrent-requests"' : ''
  return `"${bid.policy.name}"${parameter('q', bid.rule.max)}${unit}${parameter('w', windowOf(bid))}`
}

/** Whole seconds or nothing, since a rounded window would state another rate. Months differ in length. */
function windowOf ({ rule: { windowMs }, policy }: RouteBid): number | undefined {
  return windowMs > 0 && windowMs % 1000 === 0 && policy.options.period !== 'month' ? windowMs / 1000 : undefined
}
