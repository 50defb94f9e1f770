// An app may register the plugin in several scopes, whose unnamed policies must stay apart in a store that they share.
import type { FastifyInstance } from 'fastify'
import { LimiterError } from '../errors.ts'
import { contains } from './internals/fastify.ts'

export interface Registration {
  readonly scope: FastifyInstance
  /** Part of the names of its unnamed policies. It is the same in every process, and empty at the root. */
  readonly label: string
  /** The app's registrations before this one. */
  readonly earlier: readonly Registration[]
  /** Those of them that cover some of the same routes. */
  readonly overlapping: readonly Registration[]
  /** For each prefix, how many scopes of the whole app have called `setRateLimit`. */
  readonly scopesAtPrefix: Map<string, number>
}

const registrationsOf = new WeakMap<object, Registration[]>()

/** `mayOverlap` says which earlier registrations may cover the same routes. */
export function registerScope (scope: FastifyInstance, mayOverlap: (other: Registration) => boolean): Registration {
  const earlier = registrationsOf.get(scope.server) ?? []
  const overlapping = earlier.filter(other => contains(other.scope, scope) || contains(scope, other.scope))
  if (!overlapping.every(mayOverlap)) {
    throw new LimiterError('NESTED', "it is registered twice, one inside the other's scope. Register it once: " +
      "use always for a limit on every request, and setRateLimit for a scope's own.")
  }
  const ordinal = earlier.filter(other => other.scope.prefix === scope.prefix).length + 1
  const label = ordinal === 1 ? scope.prefix : `${scope.prefix || '/'} (${ordinal})`
  const registration = { scope, label, earlier, overlapping, scopesAtPrefix: earlier[0]?.scopesAtPrefix ?? new Map() }
  registrationsOf.set(scope.server, [...earlier, registration])
  return registration
}
