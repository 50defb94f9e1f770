import type { Dynamic } from '../../types/policy.ts'
import { LimiterError, show, type ErrorCode } from '../errors.ts'
import { didYouMean } from './hints.ts'
import { cost } from './policy-schemas.ts'
import { anything, object } from './schema.ts'
import { isPlainObject, validate } from './validate.ts'

const MAX_POLICIES = 16

/** A policy as a route or a call uses it. */
export interface Use<Policy> {
  readonly policy: Policy
  /** Overrides the policy's own. */
  readonly cost: Dynamic<number, unknown> | undefined
}

export interface Catalog<Policy> {
  readonly named: ReadonlyMap<string, Policy>
  /** Makes the `ordinal`-th inline policy of a choice. Absent where only names are taken. */
  readonly inline?: (options: Record<string, unknown>, path: string, ordinal: number) => Policy
}

const reference = object({ policy: anything, cost })

/** Reads a name, a `{ policy, cost }`, an inline policy, or a list of these. */
export function parseUses<Policy> (choice: unknown, path: string, { named, inline }: Catalog<Policy>, code: ErrorCode): Array<Use<Policy>> {
  const isList = Array.isArray(choice)
  const items: unknown[] = isList ? choice : [choice]
  if (items.length === 0) throw new LimiterError(code, `${path} is [], which would limit nothing. Name a policy${inline ? ', or write false' : ''}.`)
  assertFewEnough(items.length, path, code)

  let inlineCount = 0
  return withoutRepeats(Array.from(items, (item, index) => {
    const itemPath = isList ? `${path}[${index}]` : path
    if (typeof item === 'string') return { policy: findPolicy(item, itemPath, named), cost: undefined }
    if (isPlainObject(item) && 'policy' in item) {
      validate(reference, item, itemPath, code)
      return { policy: findPolicy(item.policy, `${itemPath}.policy`, named), cost: item.cost as Use<Policy>['cost'] }
    }
    if (isPlainObject(item) && inline) return { policy: inline(item, itemPath, ++inlineCount), cost: undefined }
    const forms = inline ? "a policy's name, { policy, cost } or an inline policy" : "a policy's name or { policy, cost }"
    throw new LimiterError(code, `${itemPath} is ${show(item)}, but must be ${forms}${isList ? '' : `, or a list of these${inline ? ', or false' : ''}`}.`)
  }))
}

export function findPolicy<Policy> (name: unknown, path: string, named: ReadonlyMap<string, Policy>): Policy {
  const policy = named.get(name as string)
  if (policy !== undefined) return policy
  const names = [...named.keys()]
  const fix = didYouMean(name, names) || (names.length > 0 ? ` The policies are: ${names.slice(0, 20).join(', ')}.` : ' Define it under policies.')
  throw new LimiterError('UNKNOWN_POLICY', `${path} is ${show(name)}, but no policy has that name.${fix}`)
}

/** A policy named twice is charged once, at the last cost that was given for it. */
export function withoutRepeats<Policy> (uses: ReadonlyArray<Use<Policy>>): Array<Use<Policy>> {
  const byPolicy = new Map<Policy, Use<Policy>>()
  for (const use of uses) if (use.cost !== undefined || !byPolicy.has(use.policy)) byPolicy.set(use.policy, use)
  return [...byPolicy.values()]
}

export function assertFewEnough (count: number, path: string, code: ErrorCode): void {
  if (count > MAX_POLICIES) throw new LimiterError(code, `${path} has ${count} policies, but one request takes at most ${MAX_POLICIES}.`)
}
