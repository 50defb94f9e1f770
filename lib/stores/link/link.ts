import type { MaybePromise } from '../../../types/policy.ts'
import type { StoreChange } from '../../../types/store.ts'
import { RENEW_MS } from '../../algorithms/line.ts'
import { andThen, ignore } from '../../maybe-async.ts'
import { networkClock, nextTurn, sleep } from '../../network-clock.ts'
import { after } from '../../timer.ts'
import { acquireAcross, onOneShard, peekAcross } from '../across-shards.ts'
import { bare, keyName, needsOwner, type Claim, type StoredKey, type StorePolicy } from '../claim.ts'
import { standsInLine, type Stored } from '../decide.ts'
import { decisionOf, outcomeOf, uncounted, type Decision } from '../decision.ts'
import { Owners } from '../owners.ts'
import type { Operation, RemoteStore, SharedStore, Writer } from '../shared-store.ts'
import { safeError, ShardedError, UnreadableKeyError } from '../store-errors.ts'
import type { Call, Change, StoreDriver, StoreListener } from '../store.ts'
import { withTimeout } from '../timeout.ts'
import { Fleet, FLEET_KEY } from './fleet.ts'
import { RefusalCache } from './refusal-cache.ts'
import { Replica, type Unsynced } from './replica.ts'
import { MAX_TIMEOUTS, PendingCall, RETRY_MS, Shard } from './shard.ts'

/** Keys are synced and renewed this many at a time, each step after the last one's answer. */
const KEYS_PER_STEP = 64
/** The replica takes these too, but only the store can confirm them. */
const NEEDS_STORE = ['block', 'pause', 'unblock', 'reset']

type Action = Operation['action']

/**
 * One limiter's connection to a shared store. A key has one decider at a time: the store, until a call on the key
 * fails; then the replica, until a sync has told the store what it missed. docs/outages.md has the guarantees.
 */
export class Link implements StoreDriver {
  readonly timeoutMs: number
  readonly #remote: RemoteStore
  readonly #listener: StoreListener
  readonly #owners = new Owners(claims => inSteps(claims, claim => this.#run({ type: 'renew' }, [claim])))
  readonly #writer: Writer = { id: this.#owners.id, batches: 0 }
  readonly #shards = new Map<string, Shard>()
  readonly #refusals = new RefusalCache()
  readonly #replica: Replica
  readonly #fleet: Fleet | undefined
  /** The keys in whose lines this process stands, each with the timer that makes its first waiter ask again. */
  readonly #lines = new Map<string, NodeJS.Timeout>()
  #inFlight = 0
  #cancelSync: (() => void) | undefined
  #syncing: Promise<void> = Promise.resolve()
  #closing: Promise<void> | undefined
  #giveUpAt = Infinity
  #isClosed = false

  constructor (store: SharedStore, listener: StoreListener) {
    const { timeoutMs, fallbackShare } = store
    const isDown = (key: string): boolean => this.#shardOf(key).outage !== undefined
    this.timeoutMs = timeoutMs
    this.#remote = store.open(listener.warn)
    this.#listener = listener
    this.#fleet = fallbackShare === undefined ? new Fleet(this.#remote, this.#writer.id, () => !isDown(FLEET_KEY)) : undefined
    // While the store answers, only a copy is lost, and the limit is still exact.
    this.#replica = new Replica(() => this.#fleet?.size ?? 1 / fallbackShare!, ({ policy, key }, isLoss) =>
      (isLoss || isDown(key)) && listener.evicted(policy, key))
  }

  acquire (claims: readonly Claim[]): MaybePromise<Decision[]> {
    const askedAt = Date.now()
    this.#fleet?.decided()
    return this.#refusals.recall(claims, askedAt) ??
      andThen(this.#run('acquire', claims), decisions => this.#refusals.remember(decisions, askedAt))
  }

  peek (claims: readonly Claim[]): MaybePromise<Decision[]> {
    return this.#run('peek', claims)
  }

  adjust (claim: Claim, change: Change): MaybePromise<Decision> {
    if (change.type === 'refund' && change.receipt?.source === 'nobody') return uncounted(claim, 'fits')
    this.#refusals.forget(claim)
    return andThen(this.#run(change, [claim]), ([decision]) => {
      // A refusal that was in flight has been remembered since.
      this.#refusals.forget(claim)
      this.#replica.counters.wake(claim)
      return decision
    })
  }

  watch (claim: Claim, wake: () => void): () => void {
    const unwatchers = [this.#remote.watch(claim, wake), this.#replica.counters.watch(claim, wake)]
    return () => {
      for (const unwatch of unwatchers) unwatch()
      this.#leaveIfUnwatched(claim)
    }
  }

  /** Each step may take the longest wait, since no request waits for it and a backend may run a long query. */
  async * keys (policies: readonly StorePolicy[]): AsyncIterable<StoredKey[]> {
    // So that the keys which only the replica has charged are among them.
    await this.#syncAll()
    const steps = this.#remote.keys(policies)[Symbol.asyncIterator]()
    const limitMs = MAX_TIMEOUTS * this.timeoutMs
    const fail = (): Promise<never> => Promise.reject(new Error(`no answer within ${limitMs} ms`))
    try {
      for (;;) {
        const step = await withTimeout(steps.next(), limitMs, fail).catch(error => { throw safeError(error) })
        if (step.done) return
        yield step.value
      }
    } finally {
      steps.return?.().catch(ignore)
    }
  }

  update (key: string, names: string[], change: StoreChange): Promise<unknown> {
    const shard = this.#shardOf(key)
    if (shard.outage !== undefined) return Promise.reject(shard.outage)
    return shard.timed(key, this.#writer.batches, call => this.#remote.update(key, names, change, call))
  }

  probe (key?: string): Promise<unknown> {
    return this.#shardOf(key).timed(key, this.#writer.batches, call => this.#probe(key, call))
  }

  /** Ends once the store has heard of all that it can, so that the user may close its client next. */
  close (): Promise<void> {
    return (this.#closing ??= this.#close())
  }

  #shardOf (key: string | undefined): Shard {
    const name = key === undefined ? '' : this.#remote.shardOf?.(key) ?? ''
    let shard = this.#shards.get(name)
    if (shard === undefined) {
      const { timeoutMs } = this
      this.#shards.set(name, shard = new Shard(name, { timeoutMs, probe: this.#probe, down: this.#down, up: this.#up }))
    }
    return shard
  }

  readonly #probe = async (key: string | undefined, call: Call): Promise<void> => {
    this.#setClock(await this.#remote.probe(key, call))
  }

  #setClock (storeTime: number): void {
    const skewMs = this.#replica.skewAt(storeTime)
    if (skewMs !== 0) for (const unsynced of this.#replica.unsynced.values()) this.#syncOf(unsynced, skewMs)
    this.#replica.setClock(storeTime)
  }

  readonly #down = (error: Error, shard: Shard): void => this.#listener.down(error, shard)

  readonly #up = (shard: Shard): void => {
    // The store may have lost our leases and tickets.
    for (const claim of this.#owners.claims) if (this.#shardOf(claim.key) === shard) this.#replica.open(claim)
    this.#syncAll()
    this.#listener.up(shard)
  }

  /** Takes an operation to the decider of its keys. Only a change that needs the store can reject. */
  #run (action: Action, claims: readonly Claim[]): MaybePromise<Decision[]> {
    if (claims.length > 1 && this.#remote.isSharded && !onOneShard(claims, keyOf)) {
      return (action === 'peek' ? peekAcross : acquireAcross)(this.#eachShard, claims, keyOf)
    }
    const shard = this.#shardOf(claims[0].key)
    const { unsynced } = this.#replica
    const behind = unsynced.size === 0 || shard.outage ? [] : claims.flatMap(claim => unsynced.get(keyName(claim)) ?? [])
    if (behind.length === 0) return this.#send(action, claims, shard, shard.outage)
    return Promise.all(behind.map(this.#sync)).then(errors => {
      const error = errors.find(each => each !== undefined)
      if (error === undefined) return this.#run(action, claims)
      shard.fail(error, claims[0].key)
      return this.#send(action, claims, shard, error)
    })
  }

  readonly #eachShard = {
    acquire: (claims: readonly Claim[]) => this.#run('acquire', claims),
    peek: (claims: readonly Claim[]) => this.#run('peek', claims),
    adjust: (claim: Claim, change: Change) => this.adjust(claim, change)
  }

  /** With an `error`, the replica decides at once. */
  #send (action: Action, asked: readonly Claim[], shard: Shard, error?: Error): MaybePromise<Decision[]> {
    const owners = this.#owners
    let claims = asked
    if (typeof action === 'object') {
      const claim = owners.before(asked[0], action)
      if (claim === undefined) return [uncounted(asked[0], 'fits')]
      claims = [claim]
    } else if (asked.some(needsOwner)) {
      claims = asked.map(action === 'peek' ? owners.lookUp : owners.attach)
    }
    if (error !== undefined) return this.#decideLocally({ action, claims, batch: 0 }, error)

    return new Promise(resolve => this.#start(action, claims, shard, (operation, answer, states) => {
      if (!(answer instanceof Error)) return resolve(this.#accept(operation, answer, states!))
      if (!(answer instanceof ShardedError)) return resolve(this.#decideLocally(operation, answer))
      if (action === 'acquire') owners.count(claims.map(claim => uncounted(claim, 'unavailable')))
      resolve(this.#run(action, asked))
    }))
  }

  #start (action: Action, claims: readonly Claim[], shard: Shard, end: End): void {
    const operation = new PendingOperation(shard, action, claims, this.#writer, (operation, answer, states) => {
      this.#inFlight--
      end(operation, answer, states)
    })
    this.#inFlight++
    shard.add(operation)
    this.#remote.send(operation)
  }

  #accept ({ action, batch }: Operation, decisions: Decision[], states: readonly Stored[]): Decision[] {
    this.#setClock(decisions[0].at)
    if (action !== 'peek' || decisions.every(isWorthLearning)) this.#replica.learn(decisions, states, batch)
    if (action !== 'acquire') return decisions
    this.#owners.count(decisions)
    if (decisions[0].claim.place.waited) this.#followLines(decisions)
    return decisions
  }

  #decideLocally (operation: Pick<Operation, 'action' | 'claims' | 'batch'>, error: Error): MaybePromise<Decision[]> {
    const { action, claims, claims: [first] } = operation
    const type = typeof action === 'string' ? action : action.type
    const isUnreadable = error instanceof UnreadableKeyError
    // `list` passes over a key that cannot be read.
    if (isUnreadable && type === 'peek' && first.dryRun) return claims.map(claim => decisionOf(claim, 'fits', 0))
    // A place in line lapses by itself.
    if (type === 'leave') return [uncounted(first, 'fits')]

    const decisions = this.#replica.decide(operation, !isUnreadable)
    if (type === 'acquire') this.#owners.count(decisions)
    if (type !== 'renew') this.#listener.failed(claims, error)
    if (type !== 'peek' && !isUnreadable) this.#syncLater()
    return NEEDS_STORE.includes(type) ? Promise.reject(error) : decisions
  }

  #syncOf (unsynced: Unsynced, skewMs?: number): Change {
    return this.#replica.syncOf(unsynced, this.#owners.find(unsynced.claim)?.held ?? 0, this.#writer.batches, skewMs)
  }

  /** Hands a key back to the store. Gives the error if that fails. */
  readonly #sync = (unsynced: Unsynced): MaybePromise<Error | undefined> => {
    const { claim } = unsynced
    const shard = this.#shardOf(claim.key)
    if (unsynced.syncing !== undefined || shard.outage !== undefined) return unsynced.syncing ?? shard.outage
    if (this.#replica.unsynced.get(keyName(claim)) !== unsynced || this.#replica.dropIfEmpty(unsynced)) return undefined
    // Charges are dated by the store's clock.
    if (!this.#replica.hasClock) return this.probe(claim.key).then(() => this.#sync(unsynced), (error: Error) => error)

    const owner = this.#owners.find(claim) ?? { id: this.#writer.id, held: 0, leaseMs: 0 }
    return (unsynced.syncing = new Promise(resolve => {
      this.#start(this.#syncOf(unsynced), [bare({ ...claim, cost: claim.cost || 1 }, owner)], shard, (operation, answer, states) => {
        unsynced.syncing = undefined
        const hasFailed = answer instanceof Error && !(answer instanceof UnreadableKeyError)
        if (hasFailed) this.#syncLater()
        else if (this.#replica.synced(unsynced) && states !== undefined) this.#accept(operation, answer as Decision[], states)
        resolve(hasFailed ? answer : undefined)
      })
    }))
  }

  /** For a call that failed alone. The end of an outage syncs all keys anyway. */
  #syncLater (): void {
    if (this.#isClosed) return this.#listener.warn('a call to the store failed after close, so its charge may be lost.')
    this.#cancelSync ??= after(RETRY_MS, () => {
      this.#cancelSync = undefined
      if ([...this.#shards.values()].some(({ outage }) => outage === undefined)) this.#syncAll()
    }, { unref: true })
  }

  /** Tries each key once, after earlier calls of this have ended. It never rejects. */
  #syncAll (): Promise<void> {
    return (this.#syncing = this.#syncing.then(() => {
      // The largest first: other processes need those soonest, and a close may not have time for all.
      const all = [...this.#replica.unsynced.values()].filter(({ claim }) => this.#shardOf(claim.key).outage === undefined)
        .sort((one, other) => (other.changes?.charged ?? 0) - (one.changes?.charged ?? 0))
      return inSteps(all, unsynced => networkClock.now() < this.#giveUpAt &&
        andThen(this.#sync(unsynced), error => error ?? this.#sync(unsynced)))
    }))
  }

  /** Notes in which lines the retry of a first waiter has left this process. */
  #followLines (decisions: readonly Decision[]): void {
    for (const { claim, status } of decisions) {
      if (!claim.place.isOwnQueue || !standsInLine(claim)) continue
      const name = keyName(claim)
      networkClock.clearTimeout(this.#lines.get(name))
      this.#lines.delete(name)
      if (status === 'fits' || outcomeOf(decisions) === 'admitted') continue
      this.#lines.set(name, networkClock.setTimeout(() => this.#replica.counters.wake(claim), RENEW_MS).unref())
      this.#leaveIfUnwatched(claim)
    }
  }

  #leaveIfUnwatched (claim: Claim): void {
    const name = keyName(claim)
    if (!this.#lines.has(name) || this.#replica.counters.isWatched(claim)) return
    networkClock.clearTimeout(this.#lines.get(name))
    this.#lines.delete(name)
    this.#run({ type: 'leave' }, [claim])
  }

  async #close (): Promise<void> {
    const { unsynced } = this.#replica
    const unsent = (): number => [...unsynced.values()].filter(each => !this.#replica.dropIfEmpty(each)).length
    this.#giveUpAt = networkClock.now() + MAX_TIMEOUTS * this.timeoutMs
    this.#fleet?.close()
    this.#owners.close()
    await this.#allAnswered()
    if (unsent() > 0) {
      await Promise.all([...this.#shards.values()].map(shard => shard.probeBeforeClose()))
      await this.#syncAll()
      await this.#allAnswered()
    }
    this.#isClosed = true
    this.#cancelSync?.()
    for (const shard of this.#shards.values()) shard.close()
    if (unsent() > 0) {
      this.#listener.warn(`closed before the store could be told what happened to ${unsynced.size} key(s). Their ` +
        'charges, refunds and lockouts are lost, and their slots stay taken until they expire.')
    }
    await this.#remote.close()
  }

  /** An answer may lead to another call, as when it grants a slot to a waiter that has left. */
  async #allAnswered (): Promise<void> {
    await nextTurn()
    while (this.#inFlight > 0 && networkClock.now() < this.#giveUpAt) await sleep(1)
  }
}

type End = (operation: Operation, answer: Decision[] | Error, states?: readonly Stored[]) => void

/** An operation on its way to the store. It ends once. */
class PendingOperation extends PendingCall implements Operation {
  batch = 0
  readonly action: Action
  readonly claims: readonly Claim[]
  readonly writer: Writer
  readonly answered: number
  readonly #end: End

  constructor (shard: Shard, action: Action, claims: readonly Claim[], writer: Writer, end: End) {
    super(shard, claims[0].key, writer.batches)
    this.action = action
    this.claims = claims
    this.writer = writer
    this.answered = (shard.oldest ?? this).floor
    this.#end = end
  }

  resolve (decisions: Decision[], states: readonly Stored[]): void {
    if (this.shard.answered(this)) this.#end(this, decisions, states)
  }

  reject (error: unknown): void {
    // These two say that the operation had no effect, and that the store works.
    if (error instanceof UnreadableKeyError || error instanceof ShardedError) {
      if (this.shard.answered(this)) this.fail(error)
    } else if (!this.abandoned) {
      this.shard.fail(safeError(error), this.key)
    }
  }

  fail (error: Error): void {
    this.#end(this, error)
  }
}

const keyOf = ({ key }: Claim): string => key

/** The peeks of `list` would crowd out the keys in use, and any other's would make a standing refusal forgotten. */
const isWorthLearning = ({ claim }: Decision): boolean => claim.policy.onStoreError === 'fallback' && !claim.dryRun

async function inSteps<Item> (items: readonly Item[], run: (item: Item) => unknown): Promise<void> {
  for (let start = 0; start < items.length; start += KEYS_PER_STEP) {
    if (start > 0) await nextTurn()
    await Promise.all(items.slice(start, start + KEYS_PER_STEP).map(run))
  }
}
