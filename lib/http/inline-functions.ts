import type { PolicyOptions } from '../options/policy-options.ts'
import { isPlainObject } from '../options/validate.ts'

/** Every function of a policy takes the request first. */
type PolicyFunction = (request: object, ...rest: unknown[]) => unknown

/**
 * Several places can write one inline policy, such as a GET and a hand-written HEAD, and they share one object. Their
 * functions read the same but may close over different values, so each request calls those of its own place.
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
    })
  }

  /** Gives what assigns a request to the place that wrote `options`, which must read the same as the first's. */
  binderFor (options: PolicyOptions): (request: object) => void {
    const own: PolicyFunction[] = []
    mapFunctions(options, call => (own[own.length] = call))
    if (own.every((call, index) => call === this.#first[index])) return request => this.#byRequest?.delete(request)
    return request => (this.#byRequest ??= new WeakMap()).set(request, own)
  }
}

function mapFunctions<Value> (value: Value, replace: (call: PolicyFunction) => PolicyFunction): Value {
  if (typeof value === 'function') return replace(value as PolicyFunction) as Value
  if (!isPlainObject(value)) return value
  const changed = Object.entries(value)
    .map(([name, field]) => [name, mapFunctions(field, replace)] as const)
    .filter(([name, field]) => field !== value[name])
  if (changed.length === 0) return value
  return Object.setPrototypeOf({ ...value, ...Object.fromEntries(changed) }, Object.getPrototypeOf(value))
}
