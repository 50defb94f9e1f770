// The backend does not follow a user's fake timers, so the real ones are imported.
import { clearInterval, clearTimeout, setInterval, setTimeout } from 'node:timers'
import type { SharedStoreOptions, StoreBackend, StoreWrite } from '../../types/store.ts'
import { toMilliseconds } from '../options/duration.ts'
import { backendSchema, DEFAULT_TIMEOUT, sharedStoreSchema } from '../options/store-schemas.ts'
import { validate } from '../options/validate.ts'
import { decide, NO_ENTRY, type Entry } from './decide.ts'
import type { Operation } from './operation.ts'
import { FORMAT, keyName, SharedStore, UnreadableKeyError, type Action, type Claim, type Store, type Verdict } from './store.ts'

/** A backend cannot announce a release, so the first waiter for a slot asks this often. */
const LEASE_POLL_MS = 100

const UNREADABLE = 'a key holds a value that is not a rate limit'

/** Makes a store, with every algorithm, from one atomic read-modify-write. */
export function createStore (backend: StoreBackend, options: SharedStoreOptions = {}): Store {
  validate(backendSchema, backend, 'createStore backend')
  validate(sharedStoreSchema, options, 'createStore options')
  return new BackendStore(backend, toMilliseconds(options.timeout ?? DEFAULT_TIMEOUT))
}

interface Waiting extends Operation {
  readonly giveUpAt: number
}

const backendKey = (claim: Claim): string => FORMAT + keyName(claim)

class BackendStore extends SharedStore {
  readonly timeoutMs: number
  readonly #backend: StoreBackend
  /** For each set of keys with an update under way, what has come since. It all shares the next update. */
  readonly #waiting = new Map<string, Waiting[]>()

  constructor (backend: StoreBackend, timeoutMs: number) {
    super()
    this.#backend = backend
    this.timeoutMs = timeoutMs
  }

  run (action: Action, claims: readonly Claim[]): Promise<Verdict[]> {
    return new Promise((resolve, reject) => {
      const keys = claims.map(backendKey).sort()
      const operation = { action, claims, resolve, reject, giveUpAt: performance.now() + this.timeoutMs }
      const waiting = this.#waiting.get(keys.join('\n'))
      if (waiting === undefined) this.#drain(keys, [operation])
      else waiting.push(operation)
    })
  }

  watch (claim: Claim, wake: () => void): () => void {
    const timer = claim.rule.algorithm.leases ? setInterval(wake, LEASE_POLL_MS).unref() : undefined
    return () => clearInterval(timer)
  }

  async #drain (keys: string[], waiting: Waiting[]): Promise<void> {
    const name = keys.join('\n')
    this.#waiting.set(name, waiting)
    while (waiting.length > 0) {
      const operations = waiting.splice(0)
      // An update that hangs must not hold its keys for ever.
      await new Promise<void>(resolve => {
        const timer = setTimeout(resolve, this.timeoutMs).unref()
        this.#update(keys, operations)
          .catch(error => operations.forEach(({ reject }) => reject(error)))
          .finally(() => {
            clearTimeout(timer)
            resolve()
          })
      })
    }
    this.#waiting.delete(name)
  }

  async #update (keys: string[], operations: Waiting[]): Promise<void> {
    let results: Array<Verdict[] | Error> | undefined
    await this.#backend.update([...keys], (values, time = Date.now()) => {
      // After a conflict, only the last call counts.
      results = undefined
      const now = Math.floor(Number(time ?? NaN))
      if (!Number.isFinite(now) || values?.length !== keys.length || !values.every(isValue)) {
        throw new TypeError('change(values, now) takes a value for each key, as text or null, and a time in milliseconds')
      }
      const stored = values.map(value => parse(value, now))
      const entries = stored.slice()
      results = operations.map(operation => apply(operation, keys, entries, now))
      return keys.flatMap((key, index) => entries[index] === stored[index] ? [] : toWrite(key, entries[index]!, now))
    })
    if (results === undefined) throw new TypeError("the backend's update ended without calling change")
    results.forEach((result, index) => result instanceof Error ? operations[index].reject(result) : operations[index].resolve(result))
  }
}

const isValue = (value: unknown): boolean => value === null || value === undefined || typeof value === 'string' || Buffer.isBuffer(value)

function isEntry ({ since, used, expiresAt, lockout }: Entry): boolean {
  const ofLockout = lockout === undefined ? [] : [lockout.strikes, lockout.lengthMs, lockout.until, lockout.forgetAt]
  return [since, used, expiresAt, ...ofLockout].every(Number.isFinite)
}

/** `undefined` stands for a value that is not an entry. */
function parse (value: string | null | undefined, now: number): Entry | undefined {
  if (value === null || value === undefined) return NO_ENTRY
  try {
    const entry: Entry = JSON.parse(value)
    if (!isEntry(entry)) return undefined
    return entry.expiresAt > now ? entry : NO_ENTRY
  } catch {
    return undefined
  }
}

function apply ({ action, claims, giveUpAt }: Waiting, keys: string[], entries: Array<Entry | undefined>, now: number): Verdict[] | Error {
  // Its request has had another answer by now, and must not be charged.
  if (performance.now() > giveUpAt) return new Error('the backend did not answer in time')
  const indexes = claims.map(claim => keys.indexOf(backendKey(claim)))
  const own = indexes.map(index => action === 'reset' ? NO_ENTRY : entries[index])
  if (!own.every(entry => entry !== undefined)) return new UnreadableKeyError(UNREADABLE)
  try {
    const verdicts = decide(action, claims, own, now)
    indexes.forEach((index, position) => { entries[index] = own[position].expiresAt > now ? own[position] : NO_ENTRY })
    return verdicts
  } catch (cause) {
    // Only its algorithm can tell that an entry's detail is spoilt, and that must not look like an outage.
    return new UnreadableKeyError(UNREADABLE, { cause })
  }
}

function toWrite (key: string, entry: Entry, now: number): StoreWrite {
  return entry === NO_ENTRY ? { key, value: null, expiresAt: now } : { key, value: JSON.stringify(entry), expiresAt: entry.expiresAt }
}
