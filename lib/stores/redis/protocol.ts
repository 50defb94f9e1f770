// How operations are written for the script, and its reply read.
import type { Rule } from '../../algorithms/rule.ts'
import { keyName, NO_QUEUE, type Claim } from '../claim.ts'
import { UnreadableKeyError, withoutKeys } from '../store-errors.ts'
import type { Call, Change } from '../store.ts'
import { STATUSES, stopped, verdictOf, type Status, type Verdict } from '../verdict.ts'
import { ALGORITHMS, OPERATIONS, PREAMBLE, SHARINGS, UNREADABLE } from './codes.ts'

/** Redis's clock may be this far behind our estimate of it, which the calendar boundaries sent still cover. */
const CLOCK_TOLERANCE_MS = 600_000
const [ALONE, KEPT, LAST] = SHARINGS.keys()

export interface Operation {
  readonly action: 'acquire' | 'peek' | Change
  readonly claims: readonly Claim[]
  readonly call: Call | undefined
  readonly resolve: (verdicts: Verdict[]) => void
  readonly reject: (error: unknown) => void
}

export interface Envelope {
  readonly prefix: string
  readonly channel: string
  /** Our estimate of Redis's clock. */
  readonly now: number
  /** On Redis's clock. A batch that arrives later does nothing, so an outage leaves no backlog of charges. */
  readonly deadline: number
}

export interface Encoded {
  readonly keys: string[]
  readonly args: string[]
  /** How many operations each step stands for. */
  readonly repeats: number[]
}

/** A key of the batch. */
interface KeyUse {
  readonly name: string
  readonly isJournal: boolean
  /** Its place in KEYS, from 1. */
  index: number
  /** Of the last step on this key, unless that stands alone. */
  claim: Claim | undefined
  /** Where that step says how it shares the key. */
  sharingAt: number
}

/**
 * The first argument is JSON: the times between which the batch may run, how many of the keys can be read whole,
 * and the shapes. A shape is an operation without its keys, and is sent once however often it occurs. The second
 * argument is the steps. A step is a shape's place, how often it repeats, and for each claim its key's place and
 * its sharing, from which the script reads and writes each key once.
 */
export function encode (operations: readonly Operation[], envelope: Envelope): Encoded {
  const shapes = new Map<string, number>()
  const uses = new Map<string, KeyUse>()
  const steps: Array<number | KeyUse> = []
  const repeats: number[] = []
  let previous: Operation | undefined
  let previousShape = ''
  let repeatsAt = 0

  for (const operation of operations) {
    const shape = describe(operation, envelope)
    if (shape === previousShape && haveSameKeys(operation, previous!)) {
      steps[repeatsAt] = ++repeats[repeats.length - 1]
      continue
    }
    if (!shapes.has(shape)) shapes.set(shape, PREAMBLE + shapes.size + 1)
    repeatsAt = steps.push(shapes.get(shape)!, 1) - 1
    repeats.push(1)
    for (const claim of operation.claims) addKey(steps, uses, claim, standsAlone(operation))
    previous = operation
    previousShape = shape
  }

  const keys: string[] = []
  for (const use of uses.values()) if (!use.isJournal) use.index = keys.push(envelope.prefix + use.name)
  const preamble = `${envelope.now - CLOCK_TOLERANCE_MS},${envelope.deadline},${keys.length}`
  for (const use of uses.values()) if (use.isJournal) use.index = keys.push(envelope.prefix + use.name)
  const codes = steps.map(step => typeof step === 'number' ? step : step.index)
  return { keys, args: [`[${preamble},${[...shapes.keys()].join()}]`, String.fromCharCode(...codes)], repeats }
}

const haveSameKeys = (one: Operation, other: Operation): boolean =>
  one.claims.every(({ key, policy }, index) => key === other.claims[index].key && policy === other.claims[index].policy)

/** A look advances a usage without keeping that, and a stop keeps it without advancing it. */
const standsAlone = ({ action }: Operation): boolean =>
  action === 'peek' || (action !== 'acquire' && (action.type === 'unblock' || 'durationMs' in action))

/** A usage that one step has advanced is right for the next only under the same limits. */
function addKey (steps: Array<number | KeyUse>, uses: Map<string, KeyUse>, claim: Claim, isAlone: boolean): void {
  const name = keyName(claim)
  let use = uses.get(name)
  if (use === undefined) {
    use = { name, isJournal: claim.rule.algorithm.journal === true, index: 0, claim: undefined, sharingAt: 0 }
    uses.set(name, use)
  }
  const follows = !isAlone && use.claim?.rule === claim.rule && use.claim.holder === claim.holder
  if (follows) steps[use.sharingAt] = KEPT
  use.sharingAt = steps.push(use, follows ? LAST : ALONE) - 1
  use.claim = isAlone ? undefined : claim
}

/** Writing a shape anew for each request would be the dearest part of it. */
const usualShapes = new WeakMap<Rule, { readonly cost: number, readonly shape: string }>()

function describe (operation: Operation, envelope: Envelope): string {
  const { action, claims } = operation
  const [{ rule, cost, place, dryRun }] = claims
  const { holds, limitsForLua } = rule.algorithm
  const isUsual = action === 'acquire' && claims.length === 1 && place === NO_QUEUE && !dryRun && !holds && !limitsForLua
  if (!isUsual) return shapeOf(operation, envelope)
  if (usualShapes.get(rule)?.cost !== cost) usualShapes.set(rule, { cost, shape: shapeOf(operation, envelope) })
  return usualShapes.get(rule)!.shape
}

/** A list of the operation's code, and for each claim its algorithm, cost, `max`, window, and all else or 0. */
function shapeOf ({ action, claims }: Operation, { channel, now }: Envelope): string {
  const name = action === 'acquire' && claims.every(mayTakeShortcut) ? 'admit' : action
  let shape = `[${OPERATIONS.indexOf(typeof name === 'string' ? name : name.type)}`
  for (const claim of claims) {
    const { algorithm, max, windowMs } = claim.rule
    const rest = ruleFields(claim.rule, now) + claimFields(claim) + (typeof action === 'string' ? '' : changeFields(action, channel))
    shape += `,${ALGORITHMS.indexOf(algorithm)},${claim.cost},${max},${windowMs},${rest === '' ? 0 : `{${rest.slice(1)}}`}`
  }
  return `${shape}]`
}

const mayTakeShortcut = ({ rule, cost, place }: Claim): boolean =>
  rule.algorithm.admitLua !== undefined && cost > 0 && cost <= rule.max && !place.behind && place.demand === 0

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

function changeFields (change: Change, channel: string): string {
  const amount = 'amount' in change ? change.amount : 'durationMs' in change ? change.durationMs : 0
  const spentAt = change.type === 'refund' ? change.receipt?.at ?? 0 : 0
  return `,"amount":${amount},"channel":${JSON.stringify(channel)}${field('spentAt', spentAt)}`
}

/**
 * Gives each operation its verdicts. The reply is Redis's clock, and then a verdict for each claim. Its short form
 * is what remains and the lifetime, for which leases have the holder's own cost. Its long form is the status, below
 * 0, these two, what is used, the wait, and what is left of a lockout and of a pause.
 */
export function answer (operations: readonly Operation[], repeats: readonly number[], reply: readonly unknown[]): void {
  let position = 0
  // Some clients give integers as text.
  const next = (): number => Number(reply[position++])
  const at = next()

  function nextVerdict (claim: Claim): Verdict {
    const isShort = Number(reply[position]) >= 0
    const status: Status = isShort ? 'fits' : STATUSES[-1 - next()]
    const remaining = next()
    const own = claim.rule.algorithm.holds === 'leases' ? next() : 0
    const resetMs = claim.rule.algorithm.holds === 'leases' ? 0 : next()
    if (isShort) return verdictOf(claim, status, at, remaining, usedOf(claim.rule, remaining, resetMs), own, resetMs)
    const [used, waitMs] = [next(), next()]
    return stopped(verdictOf(claim, status, at, remaining, used, own, resetMs, waitMs < 0 ? Infinity : waitMs), next(), next())
  }

  let answered = 0
  for (const count of repeats) {
    const error = Number(reply[position]) === UNREADABLE ? unreadable(reply[position + 1]) : undefined
    if (error !== undefined) position += 2
    for (const end = answered + count; answered < end; answered++) {
      const { claims, resolve, reject } = operations[answered]
      if (error === undefined) resolve(claims.map(nextVerdict))
      else reject(error)
    }
  }
}

/** What remains of a leaky bucket is room to wait, so there the time to drain tells what is used. */
const usedOf = ({ algorithm, max, windowMs }: Rule, remaining: number, resetMs: number): number =>
  algorithm.used === undefined ? max - remaining : Math.ceil(resetMs * max / windowMs)

const unreadable = (words: unknown): Error =>
  new UnreadableKeyError(`a key holds a value that is not a rate limit: ${withoutKeys(String(words))}`)
