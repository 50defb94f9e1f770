// Runs any number of operations in one update of a backend. Each value is parsed once, and written once at most.
import type { StoreBackend, StoreChange } from '../../../types/store.ts'
import { fixedWindow } from '../../algorithms/fixed-window.ts'
import type { Rule } from '../../algorithms/rule.ts'
import { getOrInsert } from '../../maps.ts'
import { acquire, adjust, Entry, peek } from '../decide.ts'
import { outcomeOf, spends, type Decision } from '../decision.ts'
import {
  keepsMarks, MARK_MS, MAX_MARKS, typeOf, type NumberedSync, type Operation as Sent, type Writer
} from '../shared-store.ts'
import { misconfigured, RepeatError, UnreadableKeyError } from '../store-errors.ts'
import type { Change, Sync } from '../store.ts'
import { NOTHING, parse, toWrite, UNREADABLE, type Mark, type Value } from './values.ts'

/** As in ../redis/lua/constants.lua. */
const INCARNATIONS = 2 ** 31
const CHANGE_CONTRACT = 'change(values, now) takes a value for each key, as text or null, and a time in milliseconds'
const FIX_UPDATE = "Mend the backend's update."

/** An operation, as a dispatcher holds it. */
export interface Operation {
  readonly keys: string[]
  readonly call: Sent
  readonly resolve: (result: Result) => void
  readonly reject: (error: unknown) => void
}

/** `'overtaken'`: a later batch of its writer reached a key first, so it has not run, and must be sent again. */
export type Result = readonly [decisions: Decision[], states: Entry[]] | 'overtaken'

/** A key's value as the update found it, and as its operations have left it. */
interface Cell {
  readonly read: Value
  value: Value
}

/**
 * Decides the operations in their order, and settles them once the update is stored. Gives whether it was. Nobody
 * waits for an abandoned one, so that is dropped without an answer.
 */
export async function runTogether (backend: StoreBackend, keys: string[], operations: Operation[]): Promise<boolean> {
  const batches = new Map<Writer, number>()
  let results: Array<Result | Error | undefined> = []
  try {
    await checkedUpdate(backend, keys, (texts, now) => {
      const cells = new Map(keys.map((key, index) => {
        const read = parse(key, texts[index])
        return [key, { read, value: read }]
      }))
      results = operations.map(({ keys, call }) => {
        if (call.abandoned) return undefined
        // A backend that calls again, after a conflict or a lost reply, repeats the same batch.
        call.batch = getOrInsert(batches, call.writer, () => ++call.writer.batches)
        const own = keys.map(key => cells.get(key)!)
        return fence(call, own) ?? perform(call, own, now!, batches.size > 1)
      })
      return [...cells].flatMap(([key, { read, value }]) => value === read ? [] : toWrite(key, value, now!))
    })
  } catch (error) {
    operations.forEach(({ reject }) => reject(error))
    return false
  }
  operations.forEach(({ resolve, reject }, index) => {
    const result = results[index]
    if (result instanceof Error) reject(result)
    else if (result !== undefined) resolve(result)
  })
  return true
}

/** `backend.update`, which rejects if the backend breaks its contract. */
export async function checkedUpdate (backend: StoreBackend, keys: string[], change: StoreChange): Promise<void> {
  let changed = false
  await backend.update([...keys], (values, time = Date.now()) => {
    // After a conflict, only the last call counts.
    changed = false
    const now = Math.floor(Number(time ?? NaN))
    if (!Number.isFinite(now) || values?.length !== keys.length || !values.every(isText)) {
      throw misconfigured(CHANGE_CONTRACT, FIX_UPDATE)
    }
    const writes = change(values.map(value => value?.toString()), now)
    changed = true
    return writes
  })
  if (!changed) throw misconfigured("the backend's update ended without calling change", FIX_UPDATE)
}

const isText = (value: unknown) => typeof (value ?? '') === 'string' || Buffer.isBuffer(value)

/**
 * Stops an operation whose batch has run already, or is out of order. A sync can tell that by itself. Even a peek is
 * stopped, or the replica would learn a charge that it is about to make again.
 */
function fence ({ action, writer, batch }: Sent, cells: Cell[]): Error | 'overtaken' | undefined {
  const ran = (from: number, to: number) =>
    cells.some(({ read }) => read.marks.some(([id, number]) => id === writer.id && number >= from && number <= to))
  if (!ran(batch, Infinity) || ['sync', 'merge'].includes(typeOf(action))) return undefined
  return ran(batch, batch) ? new RepeatError() : 'overtaken'
}

/** Applies one operation to its cells. An error is returned, since it must not fail the others of the update. */
function perform (call: Sent, cells: Cell[], now: number, isShared: boolean): Result | Error {
  const { action, claims, writer } = call
  // A reset needs nothing of the old value, and so heals a spoilt one.
  const stored = cells.map(({ value }) => typeOf(action) === 'reset' ? NOTHING : value)
  if (stored.includes(UNREADABLE)) return new UnreadableKeyError()
  const entries = stored.map(value => entryOf(value, now))
  // Each limiter's replica takes over its entries, and goes on to change them.
  if (isShared) for (const entry of entries) entry.detail = structuredClone(entry.detail)
  function keep (index: number, charged: number, endedAt?: number): void {
    const entry = entries[index]
    const { rule } = claims[index]
    // Only its mark can tell that a refund has been made, so that outlives the last charge.
    let keptUntil = entry.expiresAt || (['refund', 'sync'].includes(typeOf(action)) ? now + MARK_MS : 0)
    // Dated by a clock that is behind, or before a leaky bucket's pause ends, a roll-back would miss the charge.
    const at = Math.max(now, rule.algorithm.dateOf?.(entry, now) ?? entry.since)
    const marks = marked(stored[index].marks, call, [writer.id, call.batch, at, entry.incarnation!, charged], now)
    // A sync can bring a window for as long as that lasts, and must then know when the last one ended.
    if (rule.algorithm === fixedWindow) {
      if (entry.used === 0) entry.since = endedAt ?? lastEnd(stored[index], rule, now)
      keptUntil = Math.max(keptUntil, entry.since + 2 * windowOf(stored[index], rule))
    }
    cells[index].value = Object.assign(entry, { keptUntil, marks })
  }

  try {
    if (action === 'peek') return [peek(claims, entries, now), entries]
    if (action === 'acquire') {
      const decisions = acquire(claims, entries, now, writer.id)
      decisions.forEach(({ claim, status }, index) =>
        entries[index].changed && keep(index, spends(claim, status, outcomeOf(decisions)) ? claim.cost : 0))
      return [decisions, entries]
    }
    const [entry] = entries
    const change = action.type === 'sync' ? undone(call, stored[0], entry, now) : action
    const decision = adjust(claims[0], change, entry, now, writer.id)
    keep(0, action.type === 'charge' ? action.amount : entry.cut, (change as Sync).endedAt)
    return [[decision], entries]
  } catch {
    // Only its algorithm can tell that an entry's detail is corrupt, and that must not look like an outage.
    return new UnreadableKeyError()
  }
}

function entryOf (value: Value, now: number): Entry {
  const entry = new Entry().load(value.expiresAt > now ? value : undefined)
  entry.incarnation = entry.used !== 0 || entry.detail ? value.incarnation : now % INCARNATIONS
  return entry
}

/** A block or a pause may not know the key's window, which is no longer than its life. */
const windowOf = ({ since, used, expiresAt }: Value, { inferred, windowMs }: Rule) =>
  inferred && used > 0 ? expiresAt - since : windowMs

/** When a key's last fixed window ended, or a later time by which it had. An empty key keeps this as its `since`. */
function lastEnd (stored: Value, rule: Rule, now: number): number {
  const end = stored.since + windowOf(stored, rule)
  return rule.algorithm === fixedWindow && stored.used > 0 && end <= now ? end : stored.since
}

/** What is left to do of a sync, given what the key's marks say has happened. */
function undone ({ action, claims: [{ rule }], writer }: Sent, stored: Value, entry: Entry, now: number): Change {
  const sync = action as NumberedSync
  const { marks, since, used } = stored
  const own = marks.filter(([id]) => id === writer.id)
  const made = own.find(([, batch]) => batch > sync.after)
  if (made !== undefined) {
    entry.firstRun = { since: made[2], incarnation: made[3] }
    entry.cut = made[4]
    return { type: 'renew' }
  }
  const doubted = own.filter(([, batch]) => sync.doubted.includes(batch))
  const notMade = sync.refunds.filter(refund => !doubted.some(([, batch]) => batch === refund.batch))
  const rollBacks = doubted.map(([,, at, incarnation, amount]) => ({ at, amount, incarnation }))
  const refunds = [...rollBacks, ...notMade]
    .filter(({ amount, incarnation = stored.incarnation }) => amount > 0 && incarnation === stored.incarnation)
  // A window that the refunds empty was never open. Another process may have had one until it began.
  const inside = refunds.filter(({ at }) => at! >= since && at! < since + rule.windowMs)
  const isEmptied = used > 0 && inside.reduce((left, { amount }) => left - amount, used) <= 0
  const endedAt = isEmptied ? (own.length < marks.length ? since : 0) : lastEnd(stored, rule, now)
  return { ...sync, refunds, endedAt }
}

/** Adds the batch's mark, and drops those that are needed no more. */
function marked (marks: readonly Mark[], call: Sent, added: Mark, now: number): readonly Mark[] {
  const { action, writer: { id }, batch } = call
  if (batch <= call.answered) return marks
  const earlier = marks.find(mark => mark[0] === id && mark[1] === batch)
  // However often a sync is repeated, it must find the mark of its first run.
  if (earlier && typeOf(action) === 'sync') return marks
  const answered = Math.min(call.answered, (action as Partial<NumberedSync>).after ?? Infinity)
  const oldest = keepsMarks(call.writer) ? 0 : now - MARK_MS
  const kept = marks.filter(mark => mark !== earlier && (mark[0] === id ? mark[1] > answered : mark[2] > oldest))
  // Our own oldest goes first, so that one busy writer does not push out the others'.
  if (kept.length >= MAX_MARKS) kept.splice(Math.max(0, kept.findIndex(mark => mark[0] === id)), 1)
  if (earlier) added[4] += earlier[4]
  return [...kept, added]
}
