import type { StoreBackend, StoreChange } from '../../../types/store.ts'
import { LimiterError } from '../../errors.ts'
import { networkClock, nextTurn } from '../../network-clock.ts'
import { FORMAT, keyName, parseKeyNames, type Budget, type Claim, type StoredKey } from '../claim.ts'
import { acquire, adjust, peek, type Entry, type Stored } from '../decide.ts'
import type { RemoteStore } from '../shared-store.ts'
import { misconfigured, UnreadableKeyError } from '../store-errors.ts'
import type { Call, Change } from '../store.ts'
import type { Verdict } from '../verdict.ts'
import { Lanes } from './lanes.ts'
import { parse, toEntry, toValue, toWrite, UNREADABLE, type Value } from './values.ts'

/** A backend cannot announce a release, so the first waiter for a slot asks this often. */
const LEASE_POLL_MS = 100
const NAMES_PER_STEP = 256
const CHANGE_CONTRACT = 'change(values, now) takes a value for each key, as text or null, and a time in milliseconds'
const NOT_A_LIMIT = 'a key holds a value that is not a rate limit'
const MEND_UPDATE = "Mend the backend's update."

type Decide = (entries: Entry[], now: number) => Verdict[]

interface Operation {
  readonly keys: string[]
  /** A reset needs nothing of the old value, and so heals a spoilt one. */
  readonly overwrites: boolean
  readonly decide: Decide
  readonly call: Call | undefined
  readonly resolve: (verdicts: Verdict[]) => void
  readonly reject: (error: unknown) => void
}

/** A store's operations on a user's backend. */
export class BackendDriver implements RemoteStore {
  readonly partOf = undefined
  readonly #backend: StoreBackend
  readonly #lanes: Lanes<Operation>

  constructor (backend: StoreBackend, timeoutMs: number) {
    this.#backend = backend
    this.#lanes = new Lanes(operations => this.#run(operations), timeoutMs)
  }

  acquire (claims: readonly Claim[], call?: Call): Promise<Verdict[]> {
    return this.#enqueue(claims, call, (entries, now) => acquire(claims, entries, now))
  }

  peek (claims: readonly Claim[], call?: Call): Promise<Verdict[]> {
    return this.#enqueue(claims, call, (entries, now) => peek(claims, entries, now))
  }

  async adjust (claim: Claim, change: Change, call?: Call): Promise<Verdict> {
    const decide: Decide = ([entry], now) => [adjust(claim, change, entry, now)]
    return (await this.#enqueue([claim], call, decide, change.type === 'reset'))[0]
  }

  watch (claim: Claim, wake: () => void): () => void {
    const isLease = claim.rule.algorithm.holds === 'leases'
    const timer = isLease ? networkClock.setInterval(wake, LEASE_POLL_MS).unref() : undefined
    return () => networkClock.clearInterval(timer)
  }

  async * keys (policies: readonly Budget[]): AsyncIterable<StoredKey[]> {
    if (typeof this.#backend.keys !== 'function') {
      throw new LimiterError('NO_KEY_LISTING', 'list and resetAll need a backend with a keys(prefix) method. Add one.')
    }
    let names: string[] = []
    for await (const name of await this.#backend.keys(FORMAT)) {
      if (name.startsWith(FORMAT)) names.push(name.slice(FORMAT.length))
      if (names.length < NAMES_PER_STEP) continue
      yield parseKeyNames(names, policies)
      names = []
      await nextTurn()
    }
    yield parseKeyNames(names, policies)
  }

  update (_key: string, names: string[], change: StoreChange, call?: Call): Promise<void> {
    return this.#update(names.map(name => FORMAT + name), (values, now) =>
      call?.abandoned ? [] : change(values, now).map(write => ({ ...write, key: FORMAT + write.key })))
  }

  /** A write that leaves nothing behind, under a name that no update of a request locks. */
  probe (): Promise<void> {
    const key = `${FORMAT}{~probe}:${Math.floor(Math.random() * 1000)}`
    return this.#update([key], (_values, now) => [toWrite(key, undefined, now!)])
  }

  close (): void {}

  #enqueue (claims: readonly Claim[], call: Call | undefined, decide: Decide, overwrites = false): Promise<Verdict[]> {
    const keys = claims.map(claim => FORMAT + keyName(claim))
    return new Promise((resolve, reject) => this.#lanes.add({ keys, overwrites, decide, call, resolve, reject }))
  }

  async #run (operations: Operation[]): Promise<void> {
    const keys = [...new Set(operations.flatMap(({ keys }) => keys))].sort()
    let results: Array<Verdict[] | Error> = []
    try {
      await this.#update(keys, (texts, now) => {
        const read = texts.map(text => parse(text, now!))
        const values = new Map<string, Value>(keys.map((key, index) => [key, read[index]]))
        results = operations.map(operation => perform(operation, values, now!))
        const changedKeys = keys.filter((key, index) => values.get(key) !== read[index])
        return changedKeys.map(key => toWrite(key, values.get(key) as Stored, now!))
      })
    } catch (error) {
      return operations.forEach(({ reject }) => reject(error))
    }
    operations.forEach(({ resolve, reject }, index) => {
      const result = results[index]
      if (result instanceof Error) reject(result)
      else resolve(result)
    })
  }

  /** Holds the backend to its contract. */
  async #update (keys: string[], change: StoreChange): Promise<void> {
    let changed = false
    await this.#backend.update([...keys], (values, time = Date.now()) => {
      // After a conflict, only the last call counts.
      changed = false
      const now = Math.floor(Number(time ?? NaN))
      if (!Number.isFinite(now) || values?.length !== keys.length || !values.every(isText)) {
        throw misconfigured(CHANGE_CONTRACT, MEND_UPDATE)
      }
      const writes = change(values.map(value => value?.toString()), now)
      changed = true
      return writes
    })
    if (!changed) throw misconfigured("the backend's update ended without calling change", MEND_UPDATE)
  }
}

const isText = (value: unknown): boolean =>
  value === null || value === undefined || typeof value === 'string' || Buffer.isBuffer(value)

function perform (operation: Operation, values: Map<string, Value>, now: number): Verdict[] | Error {
  const { keys, overwrites, decide, call } = operation
  if (call?.abandoned) return new Error('the backend did not answer in time')
  const own = keys.map(key => overwrites ? undefined : values.get(key))
  if (!own.every(value => value !== UNREADABLE)) return new UnreadableKeyError(NOT_A_LIMIT)
  try {
    const entries = own.map(toEntry)
    const verdicts = decide(entries, now)
    entries.forEach((entry, index) => entry.changed && values.set(keys[index], toValue(entry)))
    return verdicts
  } catch (cause) {
    // Only its algorithm can tell that an entry's detail is spoilt, and that must not look like an outage.
    return new UnreadableKeyError(`${NOT_A_LIMIT}: ${(cause as Error).message}`)
  }
}
