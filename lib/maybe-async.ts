// Users' functions may be sync or async. These helpers create no promise until one of them does.
import type { MaybePromise } from '../types/policy.ts'

/** It sees values of every shape, which makes it slow. For our own objects, a request's path asks `'then' in value`. */
export function isPromise<Value> (value: MaybePromise<Value>): value is PromiseLike<Value> {
  return typeof (value as PromiseLike<Value> | undefined)?.then === 'function'
}

export function andThen<Value, Result> (
  value: MaybePromise<Value>,
  next: (value: Value) => MaybePromise<Result>
): MaybePromise<Result> {
  return isPromise(value) ? Promise.resolve(value).then(next) : next(value)
}

export function all<Value> (values: Array<MaybePromise<Value>>): MaybePromise<Value[]> {
  return values.some(isPromise) ? Promise.all(values) : values as Value[]
}

/**
 * One item at a time, so that a throw leaves no earlier promise unwatched. It leaves out what is `undefined`.
 * `argument` goes to each call, which spares a request's path a closure.
 */
export function mapInOrder<Item, Result, Argument> (
  items: readonly Item[], map: (item: Item, argument: Argument) => MaybePromise<Result | undefined>,
  argument?: Argument, results?: Result[]
): MaybePromise<Result[]> {
  for (let index = 0; index < items.length; index++) {
    const result = map(items[index], argument!)
    if (isPromise(result)) {
      const rest = items.slice(index + 1)
      return andThen(result, resolved => mapInOrder(rest, map, argument, appended(results, resolved)))
    }
    results = appended(results, result)
  }
  return results ?? []
}

/** The first item gets a list of its own, since an empty one would grow to 17 places for it. */
const appended = <Item>(list: Item[] | undefined, item?: Item): Item[] | undefined =>
  item === undefined ? list : list ? [...list, item] : [item]

/** Calls a user's function for its effect, and passes what it throws or rejects with to `onError`. */
export function attempt (call: () => unknown, onError: (error: unknown) => void): void {
  try {
    const result = call()
    if (isPromise(result)) result.then(undefined, onError)
  } catch (error) {
    onError(error)
  }
}

export function ignore (): void {}
