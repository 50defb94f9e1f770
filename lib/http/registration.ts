// An app may register the plugin in several scopes, whose unnamed policies must stay apart in a store that they share.
import type { FastifyInstance } from 'fastify'
import { LimiterError } from '../errors.ts'
import { contains } from './internals/fastify.ts'

export interface Registration {
  scope: FastifyInstance
  /** Part of the names of its unnamed policies. It is the same in every process, and empty at the root. */
  label: string
  /** The app's registrations before this one. */
  earlier: Registration[]
  /** It covers some of the routes of an earlier one. */
  isNested: boolean
}

const registrationsOf = new WeakMap<object, Registration[]>()

/** `mayNest` says which earlier registrations may cover the same routes. */
export function registerScope (scope: FastifyInstance, mayNest: (other: Registration) => boolean): Registration {
  const { server, prefix } = scope
  const earlier = registrationsOf.get(server) ?? []
  const nested = earlier.filter(other => contains(other.scope, scope) || contains(scope, other.scope))
  if (!nested.every(mayNest)) {
    throw new LimiterError('NESTED', "it is registered twice, one inside the other's scope. Register it once: " +
      "use always for a limit on every request, and setRateLimit for a scope's own.")
  }
  const ordinal = earlier.filter(other => other.scope.prefix === prefix).length + 1
  const label = ordinal === 1 ? prefix : `${prefix || '/'} (${ordinal})`
  const registration = { scope, label, earlier, isNested: nested.length > 0 }
  registrationsOf.set(server, [...earlier, registration])
  return registration
}
