import type { FastifyInstance } from 'fastify'
import { LimiterError } from '../errors.ts'
import { contains } from './internals/scopes.ts'

/** What keeps the unnamed budgets of sibling registrations apart in a store that they share. */
export interface Registration {
  /** The same in every process, and empty at the root. */
  readonly label: string
  /** An earlier registration covers some of the same routes. */
  readonly isNested: boolean
  /** How many scopes of the whole app have called `setRateLimit`. */
  readonly scopesAtPrefix: Map<string, number>
}

interface Registered {
  readonly scope: FastifyInstance
  readonly mayNest: boolean
}

const apps = new WeakMap<object, { scopes: Registered[], scopesAtPrefix: Map<string, number> }>()

/** Two registrations may cover the same routes only if both say `mayNest`. */
export function registerScope (scope: FastifyInstance, mayNest = false): Registration {
  if (!apps.has(scope.server)) apps.set(scope.server, { scopes: [], scopesAtPrefix: new Map() })
  const { scopes, scopesAtPrefix } = apps.get(scope.server)!
  const overlapping = scopes.filter(other => contains(other.scope, scope) || contains(scope, other.scope))
  if (overlapping.some(other => !(mayNest && other.mayNest))) {
    throw new LimiterError('NESTED', "it is registered twice, one inside the other's scope. Register it once: " +
      "use always for a limit on every request, and setRateLimit for a scope's own.")
  }
  scopes.push({ scope, mayNest })
  const ordinal = scopes.filter(other => other.scope.prefix === scope.prefix).length
  const label = ordinal === 1 ? scope.prefix : `${scope.prefix || '/'} (${ordinal})`
  return { label, isNested: overlapping.length > 0, scopesAtPrefix }
}
