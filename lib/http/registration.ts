// An app may register the plugin in several scopes, whose unnamed policies must stay apart in a store that they share.
import type { FastifyInstance } from 'fastify'
import { LimiterError } from '../errors.ts'
import { contains } from './internals/fastify.ts'

interface Registration {
  scope: FastifyInstance
  /** Part of the names of its unnamed policies. It is the same in every process, and empty at the root. */
  label: string
  /** Its options as text, if it is of the compat entry. */
  compatOptions?: string
}

const registrationsOf = new WeakMap<object, Registration[]>()

/**
 * Registrations of the compat entry follow @fastify/rate-limit: they may nest in each other, and siblings with equal
 * options share the count of their top level, whose name ends with `topLabel`.
 */
export function registerScope (scope: FastifyInstance, compatOptions?: string) {
  const { server, prefix } = scope
  const earlier = registrationsOf.get(server) ?? []
  const nested = earlier.filter(other => contains(other.scope, scope) || contains(scope, other.scope))
  if (!nested.every(other => other.compatOptions && compatOptions)) {
    throw new LimiterError('NESTED', "it is registered twice, one inside the other's scope. Register it once: " +
      "use always for a limit on every request, and setRateLimit for a scope's own.")
  }
  const ordinal = earlier.filter(other => other.scope.prefix === prefix).length + 1
  const label = ordinal === 1 ? prefix : `${prefix || '/'} (${ordinal})`
  registrationsOf.set(server, [...earlier, { scope, label, compatOptions }])

  const isNested = nested.length > 0
  const twin = isNested ? undefined : earlier.find(other => other.compatOptions === compatOptions)
  return { label, isNested, topLabel: twin?.label ?? label }
}
