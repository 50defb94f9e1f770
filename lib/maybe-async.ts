// Users' functions may be sync or async. These helpers create no promise until one of them does.
import type { MaybePromise } from '../types/policy.ts'

export function isPromise<Value> (value: MaybePromise<Value>): value is PromiseLike<Value> {
  return typeof (value as PromiseLike<Value> | undefined)?.then === 'function'
}

export function andThen<Value, Result> (value: MaybePromise<Value>, next: (value: Value) => MaybePromise<Result>): MaybePromise<Result> {
  return isPromise(value) ? Promise.resolve(value).then(next) : next(value)
}

/** One item at a time, so that a throw leaves no earlier promise unwatched. */
export function mapInOrder<Item, Result> (
  items: readonly Item[],
  map: (item: Item) => MaybePromise<Result>,
  results: Result[] = []
): MaybePromise<Result[]> {
  while (results.length < items.length) {
    const result = map(items[results.length])
    if (isPromise(result)) return andThen(result, value => mapInOrder(items, map, [...results, value]))
    results.push(result)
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
