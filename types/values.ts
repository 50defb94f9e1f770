// The plain values that options, arguments and stores take.

export type MaybePromise<Value> = Value | PromiseLike<Value>

/** A number, also as the environment or a database gives it: `100`, `'100'`, `100n`. Other text is an error. */
export type Numeric = number | bigint | string

/** `true` or `false`, also as text. Other text is an error. */
export type Flag = boolean | string

/** Milliseconds, or text with a unit: `'1 minute'`, `'90s'`. */
export type Duration = number | string
