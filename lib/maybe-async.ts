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
  return values.some(isPromise) ? Promise.all(values) as Promise<Value[]> : values as Value[]
}

/** One item at a time, so that a throw leaves no earlier promise unwatched. It leaves out what is `undefined`. */
export function mapInOrder<Item, Result> (
  items: readonly Item[], map: (item: Item) => MaybePromise<Result | undefined>, results: Result[] = []
): MaybePromise<Result[]> {
  for (let index = 0; index < items.length; index++) {
    const result = map(items[index])
    if (isPromise(result)) {
      return Promise.resolve(result).then(resolved =>
        mapInOrder(items.slice(index + 1), map, resolved === undefined ? results : [...results, resolved]))
    }
    if (result !== undefined) results.push(result)
  }
  return results
}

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
