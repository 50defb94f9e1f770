// A policy that is written where it is used. It is named after that place, the same in every process.
import type { FastifyInstance, RouteOptions } from 'fastify'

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

/** Text that is equal for options that read the same. `store` and `redis` hold a connection, not settings. */
export const asWritten = (options: object): string => JSON.stringify(options, (field, value) => {
  if (field === 'store' || field === 'redis') return undefined
  return ['function', 'bigint'].includes(typeof value) ? String(value) : value
})
