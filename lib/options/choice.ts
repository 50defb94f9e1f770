// Reads which policies a route or a call has chosen.
import type { Dynamic } from '../../types/policy.ts'
import { LimiterError, show, type ErrorCode } from '../errors.ts'
import { anything, fieldsOf } from '../schema.ts'
import { didYouMean } from './hints.ts'
import { cost } from './policy-schemas.ts'
import { isPlainObject, validate, type Options } from './validate.ts'

export const MAX_POLICIES = 16

/** A policy as a route or a call uses it. */
export interface Use<Policy> {
  readonly policy: Policy
  /** In place of the policy's own. */
  readonly cost?: Dynamic<number, unknown>
  /** In a call from code: in place of the call's own. */
  readonly key?: unknown
}

/** Makes the `ordinal`-th inline policy of a route's choice. */
type Inline<Policy> = (options: Options, path: string, ordinal: number) => Use<Policy>

const ON_ROUTE = {
  code: 'INVALID_OPTION',
  reference: fieldsOf({ policy: anything, cost }),
  forms: "a policy's name, { policy, cost } or an inline policy, alone or in a list, or false alone"
} as const

const IN_CALL = {
  code: 'INVALID_ARGUMENT',
  reference: fieldsOf({ policy: anything, cost, key: anything }),
  forms: "a policy's name or { policy, cost, key }, alone or in a list"
} as const

/** Reads a name, a `{ policy, cost }`, an inline policy, or a list of these. A call from code has no `inline`. */
export function parseUses<Policy> (
  choice: unknown, path: string, named: ReadonlyMap<string, Policy>, inline?: Inline<Policy>
): Array<Use<Policy>> {
  const { code, reference, forms } = inline ? ON_ROUTE : IN_CALL
  const isList = Array.isArray(choice)
  const items: unknown[] = isList ? choice : [choice]
  if (items.length === 0) {
    throw new LimiterError(code, `${path} is [], which would limit nothing. Give ${forms}.`)
  }
  assertFewEnough(items.length, path, code)

  let inlineCount = 0
  const uses = Array.from(items, (item, index): Use<Policy> => {
    const itemPath = isList ? `${path}[${index}]` : path
    if (typeof item === 'string') return { policy: findPolicy(item, itemPath, named) }
    if (isPlainObject(item) && 'policy' in item) {
      const { cost } = validate<Use<unknown>>(reference, item, itemPath, code)
      return { policy: findPolicy(item.policy, `${itemPath}.policy`, named), cost, key: item.key }
    }
    if (isPlainObject(item) && inline) return inline(item, itemPath, ++inlineCount)
    throw new LimiterError(code, `${itemPath} is ${show(item)}, but must be ${forms}.`)
  })
  if (uses.some(use => uses.some(other => other.policy === use.policy && other.key !== use.key))) {
    throw new LimiterError(code, `${path} names one policy with two keys, but a call has one key for each policy.`)
  }
  return withoutRepeats(uses)
}

export function findPolicy<Policy> (name: unknown, path: string, named: ReadonlyMap<string, Policy>): Policy {
  const policy = named.get(name as string)
  if (policy !== undefined) return policy
  const names = [...named.keys()]
  const known = names.length > 0 ? ` The policies are: ${names.slice(0, 20).join(', ')}.` : ' Define it under policies.'
  throw new LimiterError('UNKNOWN_POLICY',
    `${path} is ${show(name)}, but no policy has that name.${didYouMean(name, names) || known}`)
}

/** A policy named twice is charged once, at the last cost that was given for it. */
export function withoutRepeats<Policy> (uses: ReadonlyArray<Use<Policy>>): Array<Use<Policy>> {
  const byPolicy = new Map<Policy, Use<Policy>>()
  for (const use of uses) if (use.cost !== undefined || !byPolicy.has(use.policy)) byPolicy.set(use.policy, use)
  return [...byPolicy.values()]
}

export function assertFewEnough (count: number, path: string, code: ErrorCode): void {
  if (count <= MAX_POLICIES) return
  throw new LimiterError(code, `${path} has ${count} policies, but one request takes at most ${MAX_POLICIES}.`)
}
