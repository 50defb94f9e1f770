import type { BlockOptions, MaybePromise } from '../../types/policy.ts'
import type { Algorithm, Values } from '../algorithms/algorithm.ts'
import type { LockoutRule } from '../algorithms/lockout.ts'
import { createRule, scaledMax, type Rule } from '../algorithms/rule.ts'
import { MAX_DURATION_MS, toMilliseconds } from '../duration.ts'
import { andThen, isPromise } from '../maybe-async.ts'
import { shareOf } from '../numbers.ts'
import type { PolicyOptions } from '../options/policy-options.ts'
import { valueOfDynamic } from '../schema.ts'
import type { Client } from './client.ts'
import { checkedCall, type Dynamic, type FunctionHost } from './dynamic.ts'
import type { Overridden } from './overrides/table.ts'

/** When there are more, all are forgotten, and made again as they are needed. */
const MAX_KNOWN_RULES = 20_000

/** A field that can differ from one request to the next. */
interface Variable {
  readonly name: string
  readonly constant: unknown
  readonly call: Dynamic<unknown> | undefined
}

/** A tree of rules, with a level for the value of each variable. */
type Known = Map<unknown, Known | Rule>

/** Finds the rule of a policy for each request. Equal limits give the same object, which a batch then sends once. */
export class Rules {
  /** The one rule, where the policy has no function among its limits. */
  readonly constant: Rule | undefined
  readonly #algorithm: Algorithm
  readonly #options: PolicyOptions
  readonly #lockout: LockoutRule | undefined
  /** `max` is the first. */
  readonly #variables: Variable[]
  #known: Known = new Map()
  #knownCount = 0

  constructor (policy: FunctionHost, algorithm: Algorithm, options: PolicyOptions) {
    this.#algorithm = algorithm
    this.#options = options
    this.#lockout = options.block && lockoutRuleOf(options.block)
    this.#variables = Object.entries(algorithm.fields).flatMap(([name, field]) => {
      const schema = valueOfDynamic(field)
      if (schema === undefined) return []
      const value = options[name]
      const call = typeof value === 'function' ? checkedCall(value, name, schema, policy) : undefined
      return { name, constant: call ? undefined : value, call }
    })
    const isConstant = this.#variables.every(({ call }) => call === undefined)
    this.constant = isConstant ? this.#ruleOf(this.#variables.map(({ constant }) => constant)) : undefined
  }

  /** `undefined` where `max` is `Infinity`. `values` holds those found so far, to go on after a promise. */
  for (client: Client, overridden?: Overridden, values: unknown[] = []): MaybePromise<Rule | undefined> {
    while (values.length < this.#variables.length) {
      if (values[0] === Infinity) return undefined
      const { name, constant, call } = this.#variables[values.length]
      const value = overridden?.[name as 'max'] ?? (call === undefined ? constant : call(client))
      if (isPromise(value)) return andThen(value, resolved => this.for(client, overridden, [...values, resolved]))
      values.push(value)
    }
    return values[0] === Infinity ? undefined : this.#ruleOf(this.#scaled(values, overridden))
  }

  /**
   * For a call that has no request to give to the functions. Each counts as 1, and where one sets how fast quota
   * returns, the store infers that from the key's expiry.
   */
  withoutRequest (overridden?: Overridden): Rule {
    const known = ({ name, constant }: Variable): unknown => overridden?.[name as 'max'] ?? constant
    const unknown = this.#variables.filter(variable => variable.call !== undefined && known(variable) === undefined)
    const values = this.#variables.map(variable => unknown.includes(variable) ? 1 : known(variable))
    const rule = this.#ruleOf(this.#scaled(values, overridden))
    return unknown.some(({ name }) => this.#algorithm.paceFields.includes(name)) ? inferredOf(rule) : rule
  }

  #scaled (values: unknown[], overridden: Overridden | undefined): unknown[] {
    if (overridden?.scale === undefined) return values
    const { scale, scalesMax, scalesRefill } = overridden
    return this.#variables.map(({ name }, index) => {
      const value = values[index] as number
      if (name === 'max' && scalesMax) return scaledMax(this.#algorithm, value, scale)
      return name === 'refill' && scalesRefill && value !== undefined ? shareOf(value, scale) : value
    })
  }

  #ruleOf (values: unknown[]): Rule {
    if (this.#knownCount === MAX_KNOWN_RULES) {
      this.#known = new Map()
      this.#knownCount = 0
    }
    let known = this.#known
    for (let index = 0; index < values.length - 1; index++) {
      if (!known.has(values[index])) known.set(values[index], new Map())
      known = known.get(values[index]) as Known
    }
    let rule = known.get(values.at(-1)) as Rule | undefined
    if (rule === undefined) {
      const own = Object.keys(this.#algorithm.fields).map(name => [name, this.#options[name]])
      const variable = this.#variables.map(({ name }, index) => [name, values[index]])
      rule = createRule(this.#algorithm, Object.fromEntries([...own, ...variable]) as Values, this.#lockout)
      known.set(values.at(-1), rule)
      this.#knownCount++
    }
    return rule
  }
}

const lastLearnt = new WeakMap<Rule, Rule>()

/** The rule under an adaptive policy's limit of the moment. It stays one object for as long as that limit holds. */
export function withLearntLimit (rule: Rule, learnt: number): Rule {
  if (lastLearnt.get(rule)?.max !== learnt) {
    lastLearnt.set(rule, createRule(rule.algorithm, { ...rule.values, learnt } as Values, rule.lockout))
  }
  return lastLearnt.get(rule)!
}

const inferredRules = new WeakMap<Rule, Rule>()

function inferredOf (rule: Rule): Rule {
  if (!inferredRules.has(rule)) inferredRules.set(rule, { ...rule, inferred: true })
  return inferredRules.get(rule)!
}

function lockoutRuleOf (block: BlockOptions): LockoutRule {
  const { duration, after = 1, extend = false, factor = 1, maxDuration = MAX_DURATION_MS } = block
  return { durationMs: toMilliseconds(duration), after, extend, factor, maxDurationMs: toMilliseconds(maxDuration) }
}
