import type { FastifyInstance } from 'fastify'
import { LimiterError } from '../errors.ts'
import { contains } from './internals/scopes.ts'

/** What keeps the unnamed budgets of sibling registrations apart in a store that they share. */
export interface Registration {
  /** The same in every process, and empty at the root. */
  readonly label: string
  /** How many scopes of the whole app have called `setRateLimit`. */
  readonly scopesAtPrefix: Map<string, number>
}

const apps = new WeakMap<object, { scopes: FastifyInstance[], scopesAtPrefix: Map<string, number> }>()

export function registerScope (scope: FastifyInstance): Registration {
  if (!apps.has(scope.server)) apps.set(scope.server, { scopes: [], scopesAtPrefix: new Map() })
  const { scopes, scopesAtPrefix } = apps.get(scope.server)!
  if (scopes.some(other => contains(other, scope) || contains(scope, other))) {
    throw new LimiterError('NESTED', "it is registered twice, one inside the other's scope. Register it once: " +
      "use always for a limit on every request, and setRateLimit for a scope's own.")
  }
  scopes.push(scope)
  const ordinal = scopes.filter(({ prefix }) => prefix === scope.prefix).length
  return { label: ordinal === 1 ? scope.prefix : `${scope.prefix || '/'} (${ordinal})`, scopesAtPrefix }
}
