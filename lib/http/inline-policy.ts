// A policy that is written where it is used. It is named after that place, the same in every process.
import type { FastifyInstance, RouteOptions } from 'fastify'
import type { PolicyOptions } from '../options/policy-options.ts'
import { isPlainObject } from '../options/validate.ts'

export interface Route {
  readonly scope: FastifyInstance
  readonly method: string | readonly string[]
  readonly url: string
  readonly constraints?: object
  /** What `onRoute` saw, unless the route was declared before the plugin loaded. */
  readonly options?: RouteOptions
  rateLimit: unknown
}

/** The URL and the constraints. */
export function pathOf ({ scope, url, constraints }: Route): string {
  // A scope's '/' answers with and without the slash, under two HEAD routes.
  const path = scope.prefix !== '' && url === `${scope.prefix}/` ? scope.prefix : url
  return [path, ...Object.entries({ ...constraints }).map(([name, value]) => `${name}=${value}`)].join(' ')
}

/** A HEAD route has the same as its GET. */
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
  isStore(field) ? undefined : typeof value === 'function' ? String(value) : value)

/** Every function of a policy takes the request first. */
type PolicyFunction = (request: object, ...rest: unknown[]) => unknown

/**
 * Several places can write one inline policy, such as a GET and a hand-written HEAD. Their functions read the same but
 * may close over different values, so each request calls those of its own place.
 */
export class InlineFunctions {
  /** The options for the shared policy: each function forwards to that of the request's place. */
  readonly options: PolicyOptions
  /** Those of the first place, which also serve calls from code. */
  readonly #first: PolicyFunction[] = []
  #byRequest: WeakMap<object, PolicyFunction[]> | undefined

  constructor (options: PolicyOptions) {
    this.options = mapFunctions(options, call => {
      const index = this.#first.push(call) - 1
      return (request, ...rest) => (this.#byRequest?.get(request) ?? this.#first)[index](request, ...rest)
    }) as PolicyOptions
  }

  /** Gives what assigns a request to the place that wrote `options`, which must read the same as the first's. */
  binderFor (options: PolicyOptions): (request: object) => void {
    const own: PolicyFunction[] = []
    mapFunctions(options, call => (own[own.length] = call))
    if (own.every((call, index) => call === this.#first[index])) return request => this.#byRequest?.delete(request)
    return request => (this.#byRequest ??= new WeakMap()).set(request, own)
  }
}

function mapFunctions (value: unknown, replace: (call: PolicyFunction) => PolicyFunction): unknown {
  if (typeof value === 'function') return replace(value as PolicyFunction)
  if (!isPlainObject(value)) return value
  return Object.fromEntries(Object.entries(value)
    .map(([name, field]) => [name, isStore(name) ? field : mapFunctions(field, replace)]))
}
