// How a batch is written for lua/batch.lua, and how its reply is read.
import type { PeriodAt } from '../../algorithms/calendar/calendar.ts'
import type { LeaseLimits } from '../../algorithms/concurrency.ts'
import type { Rule } from '../../algorithms/rule.ts'
import { slidingLog } from '../../algorithms/sliding-log.ts'
import { slidingWindow, type Segmented } from '../../algorithms/sliding-window.ts'
import type { Refill } from '../../algorithms/token-bucket.ts'
import { getOrInsert } from '../../maps.ts'
import { isForSlots, keyName, needsOwner, type Claim } from '../claim.ts'
import { conclude, Entry, leavesUsage, peek } from '../decide.ts'
import { decisionOf, STATUSES, type Decision } from '../decision.ts'
import { keepsMarks, typeOf, type Operation } from '../shared-store.ts'
import { RepeatError, UnreadableKeyError } from '../store-errors.ts'
import { refundOf } from '../store.ts'
import type { Connection } from './connection.ts'

/** A batch runs only if Redis's clock is at most this far behind our estimate, on which its calendar dates rest. */
const CLOCK_TOLERANCE_MS = 600_000
/** The codes that follow those of the statuses, for an operation that has not run. */
const [UNREADABLE, REPEAT] = [6, 7]
/** As in lua/constants.lua. */
const STEPS_HEADER = 7
/** As in lua/step.lua. */
const OWNER_FIELDS = ['serial', 'held', 'released', 'unconfirmed', 'pending'] as const

/** A log can be long, so the script reads it in parts, and replies with a summary. */
const keepsLog = ({ rule: { algorithm } }: Claim): boolean => algorithm === slidingLog || algorithm === slidingWindow

/**
 * Gives a function that writes a batch as the script's keys and arguments. Each shape is sent once, however often it
 * occurs. All operations of a batch are one writer's, and have its number. `now` is our estimate of Redis's clock.
 */
export function encoder ({ prefix, channel }: Connection, now: number, deadline: number) {
  const times = `${now - CLOCK_TOLERANCE_MS},${deadline}`
  const channelField = `"channel":${JSON.stringify(channel)}`
  let previous: Operation | undefined
  let shape: ReturnType<typeof shapeOf>

  return (operations: readonly Operation[]): { keys: string[], args: string[] } => {
    const shapes = new Map<string, number>()
    /** For each key: its position in `keys`, from 1, and where in `steps` a later step may go on with its entry. */
    const uses = new Map<string, { readonly index: number, lastAt: number, rule: Rule }>()
    const keys: string[] = []
    const steps: number[] = []
    let terms = ''
    /** How many of the first keys MGET may read. */
    let short = 0

    for (const operation of operations) {
      const { action, claims } = operation
      if (previous === undefined || !areAlike(operation, previous)) shape = shapeOf(operation, now)
      previous = operation
      steps.push(getOrInsert(shapes, shape.text, () => {
        terms += `,${shape.terms}`
        return shapes.size + 1
      }))
      // The others read the stored value in their own way, or must not store what a refusal has advanced.
      const standsAlone = action !== 'acquire' && !['charge', 'release'].includes(typeOf(action))
      for (const claim of claims) {
        const name = prefix + keyName(claim)
        const use = getOrInsert(uses, name, () => ({ index: keys.push(name), lastAt: 0, rule: claim.rule }))
        if (use.index === short + 1 && !keepsLog(claim)) short++
        if (use.lastAt > 0 && !standsAlone && use.rule === claim.rule) steps[use.lastAt] = use.index
        use.rule = claim.rule
        use.lastAt = standsAlone ? 0 : steps.length
        steps.push(-use.index)
      }
      // These differ from key to key, so they are no part of the shape.
      for (const claim of claims) if (needsOwner(claim)) steps.push(...OWNER_FIELDS.map(name => claim.owner[name]))
    }

    const { writer, batch, answered } = previous!
    // The first is flat, which Lua decodes in a third of the time: the writer, batch, `answered`, earliest time,
    // deadline, `short` and the position of the first step; then each shape's terms; then the steps.
    const args = [
      `["${writer.id}",${batch},${answered},${times},${short},${STEPS_HEADER + shapes.size + 1}${terms},${steps}]`,
      `{${channelField}${field('keepsMarks', keepsMarks(writer))},"shapes":[${[...shapes.keys()]}]}`
    ]
    return { keys, args }
  }
}

const isRelease = ({ action, claims }: Operation): boolean => typeOf(action) === 'release' && isForSlots(claims[0])

/** Whether two operations are sure to have the same shape. Comparing is much quicker than `shapeOf`. */
function areAlike (operation: Operation, other: Operation): boolean {
  const { action, claims } = operation
  // The script goes by the owner's figures, and not by the amount of a slot's release.
  const isSame = action === other.action || (isRelease(operation) && isRelease(other))
  return isSame && claims.length === other.claims.length && claims.every((claim, index) => {
    const { rule, cost, place, dryRun } = other.claims[index]
    return claim.rule === rule && claim.cost === cost && claim.place === place && claim.dryRun === dryRun
  })
}

/** An operation without its keys and owners. */
function shapeOf (operation: Operation, now: number) {
  const { action, claims } = operation
  const areAllPlain = action === 'acquire' && claims.every(isPlain)
  const change = typeof action === 'object' && action.type === 'refund'
    ? { ...action, ...refundOf(action), receipt: undefined }
    : action
  const kind = typeof change === 'object'
    ? `,"change":${JSON.stringify(change)}`
    : field('isPeek', change === 'peek') + field('isPlain', areAllPlain)
  return {
    text: `{"claims":[${claims.map(claim => claimText(claim, now))}]${kind}}`,
    terms: claims.length === 1 && (areAllPlain || isRelease(operation)) && termsOf(claims[0], !areAllPlain, now)
  }
}

type AnyRule = Rule & Partial<LeaseLimits & Refill & Segmented & { periodAt: PeriodAt }>

/** All that lua/transition.lua needs to know of a claim, so that the script need not read its shape. */
function termsOf (claim: Claim, releases: boolean, now: number): string | false {
  const { algorithm, max, windowMs, ceiling, periodAt, refill, stepped, segments, leaseMs } = claim.rule as AnyRule
  const kind = releases ? 'release' : keepsLog(claim) ? 'log' : algorithm.name
  const more = periodAt?.(now) ?? (refill && [refill, stepped]) ?? segments ?? leaseMs
  return (releases || ceiling === undefined) && `["${kind}",${claim.cost},${max},${windowMs}${more ? `,${more}` : ''}]`
}

/** Whether nothing but the key's own state can keep a claim from simply being charged. */
const isPlain = ({ rule, cost, place }: Claim): boolean =>
  cost > 0 && cost <= rule.max && !place.behind && !place.waited && place.demand === 0

/** Writing a rule anew for each batch took a tenth of what the limiter adds to a request. */
const ruleTexts = new WeakMap<Rule, string>()

function ruleFields (rule: AnyRule, now: number): string {
  const { algorithm: { name }, values, largestCost, periodAt, ...own } = rule
  const [start, end] = periodAt?.(now) ?? []
  const boundaries = periodAt && [periodAt(start! - 1)[0], start, end, periodAt(end!)[1]]
  const text = JSON.stringify({ name, ...own, boundaries }).slice(1, -1)
  // A calendar's text holds the present period.
  if (!periodAt) ruleTexts.set(rule, text)
  return text
}

/** A member of a JSON object, after its comma. What is off or 0 is left out. */
const field = (name: string, value: number | boolean | undefined): string => value ? `,"${name}":${value}` : ''

function claimText (claim: Claim, now: number): string {
  const { rule, cost, dryRun, place } = claim
  let text = `{${ruleTexts.get(rule) ?? ruleFields(rule, now)},"cost":${cost}` + field('isLog', keepsLog(claim)) +
    field('dryRun', dryRun) + field('never', rule.max === 0 || cost > rule.largestCost)
  for (const name of PLACE_FIELDS) text += field(name, place[name])
  return text + '}'
}

const PLACE_FIELDS = ['mayWait', 'behind', 'waited', 'isOwnQueue', 'hasTicket', 'demand', 'leadMs'] as const

/**
 * Settles the operations, and gives those to send anew: a later batch has overtaken them, or they had no effect.
 *
 * The reply is Redis's clock, and then for each claim `incarnation`, `since`, `used` and a digest of the rest. Unless
 * the claim simply fits, these come first: -1 less the status, `waitMs`, the expiry, and the lockout as JSON. A summary
 * may follow `used`, after its negated length. A sync ends with its `cut` and `firstRun`. An operation that has not run
 * has only -1 less its code.
 */
export function answer (operations: readonly Operation[], reply: readonly unknown[]): Operation[] {
  let position = 0
  // Some clients give integers as text.
  const next = (): number => Number(reply[position++])
  const now = next()

  function nextJson (): unknown {
    const item = reply[position++]
    return typeof item === 'number' ? item : JSON.parse(String(item) || 'null') ?? undefined
  }

  function nextEntry (claim: Claim, isSync: boolean): Entry {
    const entry = new Entry()
    const summary = []
    if (Number(reply[position]) < 0) {
      entry.status = STATUSES[-1 - next()]
      entry.waitMs = next()
      // Lua writes infinity as 'inf', which `Number` reads as NaN.
      if (isNaN(entry.waitMs)) entry.waitMs = Infinity
      entry.expiresAt = next()
      entry.lockout = nextJson() as Entry['lockout']
    }
    entry.incarnation = next()
    entry.since = next()
    entry.used = next()
    if (Number(reply[position]) < 0) for (let left = next(); left < 0; left++) summary.push(nextJson())
    expand(entry, claim, next(), summary, now)
    if (isSync) Object.assign(entry, { cut: next(), firstRun: { since: next(), incarnation: next() } })
    return entry
  }

  return operations.filter(operation => {
    const code = -1 - Number(reply[position])
    if (code < UNREADABLE) {
      const { action, claims } = operation
      const entries = claims.map(claim => nextEntry(claim, typeOf(action) === 'sync'))
      operation.resolve(claims.map((claim, index) => decisionOn(action, claim, entries[index], now)), entries)
      return false
    }
    position++
    if (code === UNREADABLE) operation.reject(new UnreadableKeyError())
    if (code === REPEAT) operation.reject(new RepeatError())
    return code > REPEAT
  })
}

/** Fills in the rest of an entry from its digest. Other processes' leases and tickets become one. */
function expand (entry: Entry, claim: Claim, digest: number, summary: unknown[], now: number): void {
  const { rule, rule: { algorithm: { name, holds, endsAtOnce } }, owner } = claim
  if (holds === 'leases') {
    const expiresAt = now + (rule as Rule & LeaseLimits).leaseMs
    const { id, serial } = owner
    const leases = [{ id, cost: digest, expiresAt, serial }, { id: '(others)', cost: entry.used - digest, expiresAt }]
    entry.detail = entry.used > 0 ? leases.filter(({ cost }) => cost > 0) : undefined
  } else if (holds === 'tickets') {
    if (digest > 0) entry.line = [{ id: '(all)', cost: digest }]
  } else if (keepsLog(claim)) {
    if (entry.used > 0) entry.detail = { head: 0, pairs: [...summary, digest, entry.used] }
  } else if (name === 'token-bucket') {
    // The fraction may come apart, as a whole number, since Redis is slow to print one.
    const [fraction, olderFrom, newerFrom, newer, excused = 0] = summary as number[]
    entry.used += fraction / 2 ** 52
    entry.detail =
      { fullAt: digest, size: rule.max, excused, olderFrom, newerFrom, newer, owed: Math.max(newer, entry.used) }
  } else if (digest > 0) {
    entry.detail = endsAtOnce ? { used: digest, peak: summary[0], carried: summary[1] } : digest
  }
}

function decisionOn (action: Operation['action'], claim: Claim, entry: Entry, now: number): Decision {
  if (action === 'peek' && claim.rule.inferred) return peek([claim], [entry], now)[0]
  if (typeof action === 'object' && leavesUsage(action)) return decisionOf(claim, 'fits', now, claim.rule.max)
  return conclude(claim, entry, now)
}
