// A shape is an operation without its keys, as JSON.
import type { Rule } from '../../../algorithms/rule.ts'
import { NO_QUEUE, type Claim } from '../../claim.ts'
import { MAX_TIMEOUTS } from '../../layers/silence.ts'
import type { Change } from '../../store.ts'
import { ALGORITHMS, OPERATIONS } from './codes.ts'
import { markerOf, type Envelope, type Operation } from './operation.ts'

/** Cached, since building the text would be the slowest part of encoding a plain request. */
const usualShapes = new WeakMap<Rule, { readonly cost: number, readonly shape: string }>()

export function describe (operation: Operation, envelope: Envelope): string {
  const { action, claims } = operation
  const [{ rule, cost, place, dryRun }] = claims
  const { holds, limitsForLua } = rule.algorithm
  const isPlainAcquire = action === 'acquire' && claims.length === 1 && place === NO_QUEUE && !dryRun
  if (!isPlainAcquire || holds || limitsForLua) return shapeOf(operation, envelope)
  if (usualShapes.get(rule)?.cost !== cost) usualShapes.set(rule, { cost, shape: shapeOf(operation, envelope) })
  return usualShapes.get(rule)!.shape
}

/** A list of the operation's code, and for each claim its algorithm, cost, `max`, window, and all else or 0. */
function shapeOf (operation: Operation, envelope: Envelope): string {
  const { action, claims } = operation
  const name = action === 'acquire' && claims.every(mayTakeShortcut) ? 'shortcut' : action
  const ofChange = typeof action === 'string' ? '' : changeFields(action, operation, envelope)
  let shape = `[${OPERATIONS.indexOf(typeof name === 'string' ? name : name.type)}`
  for (const claim of claims) {
    const { algorithm, max, windowMs } = claim.rule
    const fields = ruleFields(claim.rule, envelope.now) + claimFields(claim) + ofChange
    const rest = fields === '' ? 0 : `{${fields.slice(1)}}`
    shape += `,${ALGORITHMS.indexOf(algorithm)},${claim.cost},${max},${windowMs},${rest}`
  }
  return `${shape}]`
}

const mayTakeShortcut = ({ rule, cost, place }: Claim): boolean =>
  rule.algorithm.luaShortcut !== undefined && cost > 0 && cost <= rule.max && !place.behind && place.demand === 0

/** A member of a JSON object, after its comma. What is off or 0 is left out. */
const field = (name: string, value: number | boolean): string => value ? `,"${name}":${value}` : ''

const describedRules = new WeakMap<Rule, string>()

function ruleFields (rule: Rule, now: number): string {
  let text = describedRules.get(rule)
  if (text === undefined) {
    const { algorithm, values, max, windowMs, largestCost, inferred, lockout, ...own } = rule
    const members = JSON.stringify({ ...algorithm.limitsForLua?.(rule, now) ?? own, lockout }).slice(1, -1)
    text = (members && `,${members}`) + field('inferred', inferred)
    if (algorithm.limitsForLua === undefined) describedRules.set(rule, text)
  }
  return text
}

function claimFields ({ rule, cost, dryRun, place, holder }: Claim): string {
  let text = field('never', rule.max === 0 || cost > rule.largestCost) + field('dryRun', dryRun)
  if (rule.algorithm.holds) text += `,"id":"${holder.id}","held":${holder.held},"pending":${holder.pending}`
  if (place === NO_QUEUE) return text
  return text + field('mayWait', place.mayWait) + field('behind', place.behind) + field('waited', place.waited) +
    field('hasTicket', place.hasTicket) + field('demand', place.demand) + field('leadMs', place.leadMs)
}

function changeFields (change: Change, operation: Operation, { channel, now, deadline }: Envelope): string {
  if (change.type === 'backdate') return `,"charges":${JSON.stringify(change.charges)},"overdraft":${change.overdraft}`
  const amount = 'amount' in change ? change.amount : 'durationMs' in change ? change.durationMs : 0
  const text = `,"amount":${amount},"channel":${JSON.stringify(channel)}`
  if (change.type !== 'refund') return text
  // A call may be sent until it reaches the ceiling, and each send may run for one more timeout.
  const markerMs = (MAX_TIMEOUTS + 1) * (deadline - now)
  return `${text},"marker":"${markerOf(operation)}","markerMs":${markerMs}${field('spentAt', change.receipt?.at ?? 0)}`
}
