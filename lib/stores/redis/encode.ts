// How a batch is written for lua/batch.lua.
import type { PeriodAt } from '../../algorithms/calendar/calendar.ts'
import type { LeaseLimits } from '../../algorithms/concurrency.ts'
import type { Rule } from '../../algorithms/rule.ts'
import { slidingLog } from '../../algorithms/sliding-log.ts'
import { slidingWindow, type Segmented } from '../../algorithms/sliding-window.ts'
import type { Refill } from '../../algorithms/token-bucket.ts'
import { getOrInsert } from '../../maps.ts'
import { isForSlots, nameEnding, needsOwner, type Claim } from '../claim.ts'
import { keepsMarks, typeOf, type Operation, type Writer } from '../shared-store.ts'
import { refundOf } from '../store.ts'
import type { Connection } from './connection.ts'

/** A batch runs only if Redis's clock is at most this far behind our estimate, on which its calendar dates rest. */
const CLOCK_TOLERANCE_MS = 600_000
/** As in lua/constants.lua. */
const STEPS_HEADER = 7
/** As in lua/step.lua. */
const OWNER_FIELDS = ['serial', 'held', 'released', 'unconfirmed', 'pending'] as const

/** A log can be long, so the script reads it in parts, and replies with a summary. */
export const keepsLog = ({ rule: { algorithm } }: Claim): boolean =>
  algorithm === slidingLog || algorithm === slidingWindow

/** An operation without its keys and owners. */
interface Shape {
  readonly text: string
  readonly terms: string
  /** Among the shapes of the last batch that has it. */
  index: number
}

/** One policy's value for a key. */
interface Use {
  readonly ending: string
  /** Its position in the script's keys, from 1. */
  readonly index: number
  /** Where in `steps` a later step may go on with its entry, if it has the same rule. */
  lastAt: number
  rule: Rule
  /** That of another policy for the same key. */
  readonly next: Use | undefined
}

/**
 * Gives a function that writes a batch as the script's keys and arguments. Each shape is sent once, however often it
 * occurs. All batches are one writer's, and no two have a key in common. `now` is our estimate of Redis's clock.
 */
export function encoder ({ prefix, channel }: Connection, writer: Writer, now: number, deadline: number) {
  const opening = `${prefix}{`
  const times = `,${now - CLOCK_TOLERANCE_MS},${deadline},`
  const settings = `{"channel":${JSON.stringify(channel)}${field('keepsMarks', keepsMarks(writer))}`
  /** By the client's key, which is much quicker to look up than a whole name. */
  const uses = new Map<string, Use>()
  const shapes = new Map<string, Shape>()
  let previous: Operation | undefined
  let shape: Shape
  let endings: string[]

  return (operations: readonly Operation[]): { keys: string[], args: string[] } => {
    const texts: string[] = []
    const keys: string[] = []
    const steps: number[] = []
    let terms = ''
    /** How many of the first keys MGET may read. */
    let short = 0

    for (const operation of operations) {
      const { action, claims } = operation
      if (previous === undefined || !areAlike(operation, previous)) {
        const made = shapeOf(operation, now)
        shape = getOrInsert(shapes, made.text, () => made)
        endings = claims.map(({ policy }) => nameEnding(policy))
      }
      previous = operation
      if (texts[shape.index] !== shape.text) {
        shape.index = texts.push(shape.text) - 1
        terms += shape.terms
      }
      steps.push(shape.index + 1)
      // The others read the stored value in their own way, or must not store what a refusal has advanced.
      const standsAlone = action !== 'acquire' && !['charge', 'release'].includes(typeOf(action))
      for (let nth = 0; nth < claims.length; nth++) {
        const { key, rule } = claims[nth]
        const ending = endings[nth]
        const next = uses.get(key)
        let use = next
        while (use && use.ending !== ending) use = use.next
        if (!use) uses.set(key, use = { ending, index: keys.push(opening + key + ending), lastAt: 0, rule, next })
        if (use.index === short + 1 && !keepsLog(claims[nth])) short++
        if (use.lastAt > 0 && !standsAlone && use.rule === rule) steps[use.lastAt] = use.index
        use.rule = rule
        use.lastAt = standsAlone ? 0 : steps.length
        steps.push(-use.index)
      }
      // These differ from key to key, so they are no part of the shape.
      for (const claim of claims) if (needsOwner(claim)) steps.push(...OWNER_FIELDS.map(name => claim.owner[name]))
    }

    const { batch, answered } = previous!
    const firstStep = STEPS_HEADER + texts.length + 1
    // This is flat, which Lua decodes in a third of the time: the writer, batch, `answered`, earliest time, deadline,
    // `short` and the position of the first step; then each shape's terms; then the steps.
    const flat = `["${writer.id}",${batch},${answered}${times}${short},${firstStep},${terms}${steps}]`
    return { keys, args: [flat, `${settings},"shapes":[${texts}]}`] }
  }
}

const isRelease = ({ action, claims }: Operation): boolean => typeOf(action) === 'release' && isForSlots(claims[0])

/** Whether two operations are sure to have the same shape. Comparing is much quicker than `shapeOf`. */
function areAlike (operation: Operation, other: Operation): boolean {
  const { action, claims } = operation
  // The script goes by the owner's figures, and not by the amount of a slot's release.
  const isSame = action === other.action || (isRelease(operation) && isRelease(other))
  return isSame && claims.length === other.claims.length && claims.every((claim, index) => {
    const { policy, rule, cost, place, dryRun } = other.claims[index]
    return claim.policy === policy && claim.rule === rule && claim.cost === cost && claim.place === place &&
      claim.dryRun === dryRun
  })
}

function shapeOf (operation: Operation, now: number): Shape {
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
    terms: `${claims.length === 1 && (areAllPlain || isRelease(operation)) && termsOf(claims[0], !areAllPlain, now)},`,
    index: 0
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
