import type { FastifyInstance } from 'fastify'
import { LimiterError } from '../errors.ts'
import { contains } from './internals/scopes.ts'

/** What keeps the unnamed budgets of sibling registrations apart in a store that they share. */
export interface Registration {
  /** The same in every process, and empty at the root. */
  readonly label: string
  readonly scope: FastifyInstance
  /** The earlier registrations that cover some of the same routes. */
  readonly overlapping: readonly Registration[]
  /** How many scopes of the whole app have called `setRateLimit`. */
  readonly scopesAtPrefix: Map<string, number>
}

const apps = new WeakMap<object, { registrations: Registration[], scopesAtPrefix: Map<string, number> }>()

export function registerScope (scope: FastifyInstance): Registration {
  if (!apps.has(scope.server)) apps.set(scope.server, { registrations: [], scopesAtPrefix: new Map() })
  const { registrations, scopesAtPrefix } = apps.get(scope.server)!
  const overlapping = registrations.filter(other => contains(other.scope, scope) || contains(scope, other.scope))
  const ordinal = registrations.filter(other => other.scope.prefix === scope.prefix).length + 1
  const label = ordinal === 1 ? scope.prefix : `${scope.prefix || '/'} (${ordinal})`
  const registration = { label, scope, overlapping, scopesAtPrefix }
  registrations.push(registration)
  return registration
}

export const nestedError = (): LimiterError => new LimiterError('NESTED',
  "it is registered twice, one inside the other's scope. Register it once: " +
  "use always for a limit on every request, and setRateLimit for a scope's own.")
