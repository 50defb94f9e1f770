import type { MaybePromise } from '../../types/policy.ts'
import type { Algorithm, Values } from '../algorithms/algorithm.ts'
import type { LockoutRule } from '../algorithms/lockout.ts'
import { createRule, type Rule } from '../algorithms/rule.ts'
import { MAX_DURATION_MS, toMilliseconds } from '../duration.ts'
import { getOrInsert } from '../maps.ts'
import { andThen, isPromise } from '../maybe-async.ts'
import { shareOf } from '../numbers.ts'
import { valueOfDynamic } from '../schema.ts'
import type { PolicyOptions } from '../options/policy-options.ts'
import { WHOLE_POLICY, type Client } from './client.ts'
import { readerOf, type Reader } from './dynamic.ts'
import type { Overridden } from './overrides/replica.ts'

/** When there are more, all are forgotten, and made again as they are needed. */
const MAX_KNOWN_RULES = 20_000

/** What a function counts as where there is no request to call it with. Any other counts as its field's default. */
const PLACEHOLDERS: Record<string, number> = { max: 1, timeWindow: 1, refill: 1 }

/** A field that can differ from one request to the next. */
interface Variable {
  /** Typed as one of them, since each is looked up alike. */
  readonly name: 'max'
  readonly read: Reader<unknown>
}

/** A tree of rules, with a level for the value of each variable. */
class Known extends Map<unknown, Known> {
  rule: Rule | undefined
}

/** Finds the rule of a policy for each request. Equal limits give the same object, which a batch then sends once. */
export class Rules {
  readonly #algorithm
  readonly #options
  /** `max` is the first. */
  readonly #variables: Variable[]
  /** The one rule, where the policy has no function among its limits. */
  readonly #constant
  readonly #known = new Known()
  #knownCount = 0

  constructor (policy: string, algorithm: Algorithm, options: PolicyOptions) {
    this.#algorithm = algorithm
    this.#options = options
    this.#variables = Object.entries(algorithm.fields).flatMap(([name, { result }]) =>
      result ? { name: name as 'max', read: readerOf(policy, name, result) } : [])
    const isConstant = this.#variables.every(({ name }) => typeof options[name] !== 'function')
    this.#constant = isConstant ? this.withoutRequest() : undefined
  }

  /** `undefined` where `max` is `Infinity`. */
  for (client: Client, overridden: Overridden | undefined): MaybePromise<Rule | undefined> {
    if (this.#constant === undefined || client.options !== this.#options) return this.#read(client, overridden, [])
    return overridden === undefined ? this.#constant : (overridden.rule ??= this.withoutRequest(overridden))
  }

  /** Where a function sets how fast quota returns, the rule is `inferred`: the store goes by the key's expiry. */
  withoutRequest (overridden?: Overridden): Rule {
    let isPaceKnown = true
    const rule = this.#ruleOf(this.#variables.map(({ name }) => {
      const value = overridden?.[name] ?? this.#options[name]
      if (typeof value !== 'function') return value
      isPaceKnown &&= !this.#algorithm.paceFields.includes(name)
      return PLACEHOLDERS[name]
    }), overridden)
    return isPaceKnown ? rule : { ...rule, inferred: true }
  }

  /** An override beats the client's options. `values` holds those found before a promise. */
  #read (client: Client, overridden: Overridden | undefined, values: unknown[]): MaybePromise<Rule | undefined> {
    while (values[0] !== Infinity) {
      if (values.length === this.#variables.length) return this.#ruleOf(values, overridden)
      const { name, read } = this.#variables[values.length]
      const value = overridden?.[name] ?? read(client.options[name], client)
      if (isPromise(value)) return andThen(value, resolved => this.#read(client, overridden, [...values, resolved]))
      values.push(value)
    }
  }

  /** A value that the key's own override sets is not scaled. */
  #scaled (values: unknown[], { scale, stored: [, storeKey, own] }: Overridden): unknown[] {
    return this.#variables.map(({ name }, index) => {
      const value = values[index] as number
      if (value === undefined || (storeKey !== WHOLE_POLICY && name in own)) return value
      if (name !== 'max' && name !== 'refill') return value
      return Math.min(shareOf(value, scale!), valueOfDynamic(this.#algorithm.fields[name])!.maximum!)
    })
  }

  #ruleOf (unscaled: unknown[], overridden: Overridden | undefined): Rule {
    const values = overridden?.scale === undefined ? unscaled : this.#scaled(unscaled, overridden)
    if (this.#knownCount === MAX_KNOWN_RULES) {
      this.#known.clear()
      this.#knownCount = 0
    }
    let known = this.#known
    for (const value of values) known = getOrInsert(known, value, () => new Known())
    if (known.rule === undefined) {
      const fields = Object.fromEntries(this.#variables.map(({ name }, index) => [name, values[index]]))
      known.rule = createRule(this.#algorithm, { ...this.#options, ...fields } as Values, lockoutRuleOf(this.#options))
      this.#knownCount++
    }
    return known.rule
  }
}

const lastLearnt = new WeakMap<Rule, Rule>()

/** The rule under an adaptive policy's limit of the moment. It stays one object for as long as that limit holds. */
export function withLearntLimit (rule: Rule, learnt: number): Rule {
  if (lastLearnt.get(rule)?.max !== learnt) {
    lastLearnt.set(rule, createRule(rule.algorithm, { ...rule.values, learnt }, rule.lockout))
  }
  return lastLearnt.get(rule)!
}

function lockoutRuleOf ({ block }: PolicyOptions): LockoutRule | undefined {
  if (block === undefined) return
  const { duration, after = 1, extend = false, factor = 1, maxDuration = MAX_DURATION_MS } = block
  return { durationMs: toMilliseconds(duration), after, extend, factor, maxDurationMs: toMilliseconds(maxDuration) }
}
