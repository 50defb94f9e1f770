// A policy that is written where it is used. It is named after that place, the same in every process.
import type { FastifyInstance, RouteOptions } from 'fastify'
import { isPlainObject } from '../options/validate.ts'

export interface Route {
  readonly scope: FastifyInstance
  readonly method: string | readonly string[]
  readonly url: string
  readonly constraints?: object
  readonly options: Pick<RouteOptions, 'config'>
}

/** The URL and the constraints. */
export function pathOf ({ scope, url, constraints }: Route): string {
  // A scope's '/' answers with and without the slash, under two HEAD routes.
  const path = scope.prefix !== '' && url === `${scope.prefix}/` ? scope.prefix : url
  return [path, ...Object.entries({ ...constraints }).map(([name, value]) => `${name}=${value}`)].join(' ')
}

/** The name of a route's inline policy. A HEAD route has the same as its GET. */
export function inlineName (route: Route): string {
  const methods = [route.method].flat()
  return `${methods.includes('GET') || methods.includes('HEAD') ? 'GET' : methods.toSorted()} ${pathOf(route)}`
}

/** Escapes what would not be plain text in a structured header or a Redis key. */
export const safeName = (name: string): string =>
  name.replace(/[^ -~]|["\\{}%]/gu, unsafe => Buffer.from(unsafe).toString('hex').replace(/../g, '%$&'))

/** These hold a connection, not settings. */
const isStore = (field: string): boolean => field === 'store' || field === 'redis'

/** Text that is equal for options that read the same. */
export const asWritten = (options: object): string => JSON.stringify(options, (field, value) =>
  isStore(field) ? undefined : ['function', 'bigint'].includes(typeof value) ? String(value) : value)

type Fields = Record<string, unknown>
/** Every function of a policy takes the request first. */
type PolicyFunction = (request: object, ...rest: unknown[]) => unknown

/**
 * A copy of `fields` whose functions call those that `fieldsFor` gives for the request. Several places can write one
 * inline policy, such as a GET and a hand-written HEAD. Their functions read the same but may close over different
 * values, so each request must call those of its own place.
 */
export function forwarding (fields: Fields, fieldsFor: (request: object) => Fields): Fields {
  const copy = { ...fields }
  for (const [name, value] of Object.entries(fields)) {
    if (typeof value === 'function') {
      copy[name] = (request: object, ...rest: unknown[]) =>
        (fieldsFor(request)[name] as PolicyFunction)(request, ...rest)
    } else if (isPlainObject(value) && !isStore(name)) {
      copy[name] = forwarding(value, request => fieldsFor(request)[name] as Fields)
    }
  }
  return copy
}
