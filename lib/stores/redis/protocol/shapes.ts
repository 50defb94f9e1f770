// A shape is an operation without its keys, as JSON.
import type { Rule } from '../../../algorithms/rule.ts'
import { needsOwner, NO_QUEUE, type Claim } from '../../claim.ts'
import { MAX_TIMEOUTS } from '../../layers/silence.ts'
import type { Change } from '../../store.ts'
import { ALGORITHMS, OPERATIONS } from './codes.ts'
import { markerOf, type Envelope, type Operation } from './operation.ts'

/** The operation's code, and for each claim its cost, algorithm, `max`, window, and an object of all else or 0. */
export function shapeOf (operation: Operation, envelope: Envelope): string {
  const { action, claims } = operation
  const name = action === 'acquire' && claims.every(mayTakeShortcut) ? 'shortcut' : action
  const ofChange = typeof action === 'string' ? '' : changeFields(action, operation, envelope)
  let shape = `[${OPERATIONS.indexOf(typeof name === 'string' ? name : name.type)}`
  for (const claim of claims) {
    const { numbers, ownFields } = textOf(claim.rule, envelope.now)
    const fields = ownFields + claimFields(claim) + ofChange
    shape += `,${claim.cost}${numbers}${fields === '' ? 0 : `{${fields.slice(1)}}`}`
  }
  return `${shape}]`
}

/** Whether two decisions of one batch are sure to have the same shape. Comparing is much quicker than `shapeOf`. */
export function areAlike (one: Operation, other: Operation): boolean {
  return one.action === 'acquire' && other.action === 'acquire' && one.claims.length === other.claims.length &&
    one.claims.every((claim, index) => haveSameTerms(claim, other.claims[index]))
}

const haveSameTerms = (one: Claim, other: Claim): boolean => one.rule === other.rule && one.cost === other.cost &&
  one.place === other.place && one.owner === other.owner && one.dryRun === other.dryRun

const mayTakeShortcut = ({ rule, cost, place }: Claim): boolean =>
  rule.algorithm.luaShortcut !== undefined && cost > 0 && cost <= rule.max && !place.behind && place.demand === 0

/** A member of a JSON object, after its comma. What is off or 0 is left out. */
const field = (name: string, value: number | boolean): string => value ? `,"${name}":${value}` : ''

interface RuleText {
  readonly numbers: string
  readonly ownFields: string
}

const ruleTexts = new WeakMap<Rule, RuleText>()

function textOf (rule: Rule, now: number): RuleText {
  let text = ruleTexts.get(rule)
  if (text === undefined) {
    const { algorithm, values, max, windowMs, largestCost, inferred, lockout, ...own } = rule
    const members = JSON.stringify({ ...algorithm.limitsForLua?.(rule, now) ?? own, lockout }).slice(1, -1)
    const ownFields = (members && `,${members}`) + field('inferred', inferred)
    text = { numbers: `,${ALGORITHMS.indexOf(algorithm)},${max},${windowMs},`, ownFields }
    // What `limitsForLua` gives depends on the time.
    if (algorithm.limitsForLua === undefined) ruleTexts.set(rule, text)
  }
  return text
}

function claimFields (claim: Claim): string {
  const { rule, cost, dryRun, place, owner } = claim
  let text = field('never', rule.max === 0 || cost > rule.largestCost) + field('dryRun', dryRun)
  if (needsOwner(claim)) text += `,"id":"${owner.id}","held":${owner.held},"pending":${owner.pending}`
  if (place === NO_QUEUE) return text
  return text + field('mayWait', place.mayWait) + field('behind', place.behind) + field('waited', place.waited) +
    field('hasTicket', place.hasTicket) + field('demand', place.demand) + field('leadMs', place.leadMs)
}

function changeFields (change: Change, operation: Operation, { channel, now, deadline }: Envelope): string {
  if (change.type === 'backdate') return `,"charges":${JSON.stringify(change.charges)},"overdraft":${change.overdraft}`
  const amount = 'amount' in change ? change.amount : 'durationMs' in change ? change.durationMs : 0
  const text = `,"amount":${amount},"channel":${JSON.stringify(channel)}`
  if (change.type !== 'refund') return text
  // The marker must outlast every resend: a call lasts `MAX_TIMEOUTS` timeouts at most, and its last send one more.
  const markerMs = (MAX_TIMEOUTS + 1) * (deadline - now)
  return `${text},"marker":"${markerOf(operation)}","markerMs":${markerMs}${field('spentAt', change.receipt?.at ?? 0)}`
}
