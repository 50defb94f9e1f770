import type { MaybePromise } from '../../../types/policy.ts'
import type { StoreChange } from '../../../types/store.ts'
import { getOrInsert } from '../../maps.ts'
import { andThen, ignore } from '../../maybe-async.ts'
import { networkClock, nextTurn, sleep, withTimeout } from '../../network-clock.ts'
import { after, type Cancel } from '../../timer.ts'
import { acquireAcross, keyOf, onOneShard, peekAcross } from '../across-shards.ts'
import { isForSlots, keyName, NO_OWNER, OVERRIDES_KEY, type Claim, type StoredKey, type StorePolicy } from '../claim.ts'
import type { Entry } from '../decide.ts'
import { decisionOf, outcomeOf, uncounted, type Decision } from '../decision.ts'
import { Owners } from '../owners.ts'
import {
  ALL_BATCHES, MAX_TIMEOUTS, typeOf, type Operation, type SharedStore, type Writer
} from '../shared-store.ts'
import { OverdueError, RepeatError, safeError, ShardedError, UnreadableKeyError } from '../store-errors.ts'
import { rollBack, type Call, type Change, type StoreDriver, type StoreListener } from '../store.ts'
import { FLEET_KEY, joinFleet } from './fleet.ts'
import { keepPlaces } from './places.ts'
import { RefusalCache } from './refusal-cache.ts'
import { Replica, type Failed } from './replica.ts'
import { RETRY_MS, Shard, type PendingCall } from './shard.ts'
import { lessCut, type Unsynced } from './unsynced.ts'

/** Keys are synced this many at a time, each step after the last one's answer. */
const KEYS_PER_STEP = 64
/** The replica takes these too, but only the store can confirm them. */
const NEEDS_STORE = ['block', 'pause', 'unblock', 'reset']

type Action = Operation['action']
type Answer = Decision[] | Error
type End = (operation: Operation, answer: Answer, states?: readonly Entry[]) => void

/**
 * One limiter's connection to a shared store. A key has one decider at a time: the store, until a call on the key
 * fails; then the replica, until a sync has told the store what it missed. docs/outages.md has the guarantees.
 */
export class Link implements StoreDriver {
  readonly #timeoutMs
  readonly #remote
  readonly #listener
  readonly #owners = new Owners(claim => this.#run({ type: 'renew' }, [claim]))
  readonly #writer: Writer = { id: this.#owners.id, batches: 0 }
  readonly #shards = new Map<string, Shard>()
  readonly #askedAgain = new WeakSet<readonly Claim[]>()
  readonly #refusals = new RefusalCache()
  readonly #replica
  readonly #places
  readonly #fleet
  #inFlight = 0
  #cancelSync: Cancel | undefined
  #syncing = Promise.resolve()
  #closing: Promise<void> | undefined
  #giveUpAt = Infinity
  #isClosed = false

  constructor (store: SharedStore, listener: StoreListener) {
    const { timeoutMs, fallbackShare } = store
    const isUp = (key: string) => this.#shardOf(key).outage === undefined
    this.#timeoutMs = timeoutMs
    this.#remote = store.open(listener.warn)
    this.#listener = listener
    if (fallbackShare === undefined) this.#fleet = joinFleet(this.#remote, this.#writer.id, () => isUp(FLEET_KEY))
    this.#replica = new Replica({
      owners: this.#owners,
      writer: this.#writer,
      fleetSize: () => this.#fleet?.size() ?? 1 / fallbackShare!,
      evicted: (policy, key) => {
        // While the store decides a key, only a copy is lost.
        if (this.#replica.unsynced.has(keyName({ policy, key })) || !isUp(key)) listener.evicted(policy, key)
      }
    })
    this.#places = keepPlaces(this.#replica.counters, claim => this.#run({ type: 'leave' }, [claim]))
  }

  acquire (claims: readonly Claim[]): MaybePromise<Decision[]> {
    this.#fleet?.decided()
    return this.#refusals.recall(claims) ?? this.#run('acquire', claims)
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

  watch (claim: Claim, wake: () => void): Cancel {
    const unwatchers = [this.#remote.watch(claim, wake), this.#replica.counters.watch(claim, wake)]
    return () => {
      for (const unwatch of unwatchers) unwatch()
      this.#places.leaveIfUnwatched(claim)
    }
  }

  /** Each step may take the longest wait, since no request waits for it and a backend may run a long query. */
  async * keys (policies: readonly StorePolicy[]): AsyncIterable<StoredKey[]> {
    // So that the keys which only the replica has charged are among them.
    await this.#syncAll()
    const steps = this.#remote.keys(policies)[Symbol.asyncIterator]()
    const limitMs = MAX_TIMEOUTS * this.#timeoutMs
    const fail = () => Promise.reject(new Error(`no answer within ${limitMs} ms`))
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

  update (names: string[], change: StoreChange): Promise<unknown> {
    const shard = this.#shardOf(OVERRIDES_KEY)
    if (shard.outage !== undefined) return Promise.reject(shard.outage)
    return shard.timed(call => this.#remote.update(names, change, call), OVERRIDES_KEY, [])
  }

  probe (key?: string): Promise<unknown> {
    return this.#shardOf(key).timed(call => this.#probe(key, call), key)
  }

  /** Ends once the store has heard of all that it can, so that the user may close its client next. */
  close (): Promise<void> {
    return (this.#closing ??= this.#close())
  }

  #shardOf (key: string | undefined): Shard {
    const name = key === undefined ? '' : this.#remote.shardOf?.(key) ?? ''
    return getOrInsert(this.#shards, name, () => new Shard(name, {
      timeoutMs: this.#timeoutMs, remote: this.#remote, probe: this.#probe, down: this.#listener.down, up: this.#up
    }))
  }

  readonly #probe = async (key: string | undefined, call: Call): Promise<void> => {
    const askedAt = this.#replica.clock.now()
    this.#replica.setClock(await this.#remote.probe(key, call), askedAt)
  }

  readonly #up = (shard: Shard): void => {
    this.#writer.outageEndedAt = networkClock.now()
    // The store may have lost our leases and tickets.
    for (const { claim } of this.#owners.all.values()) {
      if (this.#shardOf(claim.key) === shard) this.#replica.recordOf(claim)
    }
    this.#syncAll()
    this.#listener.up(shard)
  }

  /** Takes an operation to the decider of its keys. Only a change that needs the store can reject. */
  #run (action: Action, claims: readonly Claim[]): MaybePromise<Decision[]> {
    if (claims.length > 1 && this.#remote.isSharded && !onOneShard(claims, keyOf)) {
      if (action === 'peek') return peekAcross(this, claims, keyOf)
      const askedAt = Date.now()
      // A part is not recalled alone, since the rest of its request would still be sent.
      const acquire = (own: readonly Claim[]) => this.#run('acquire', own)
      const shards = { acquire, peek: this.peek.bind(this), adjust: this.adjust.bind(this) }
      return acquireAcross(shards, claims, keyOf).then(decisions => this.#refusals.remember(decisions, askedAt))
    }
    const shard = this.#shardOf(claims[0].key)
    const { unsynced } = this.#replica
    if (unsynced.size === 0 || shard.outage !== undefined) return this.#send(action, claims, shard)
    const behind = claims.flatMap(claim => unsynced.get(keyName(claim)) ?? [])
    if (behind.length === 0) return this.#send(action, claims, shard)
    const syncs = behind.map(this.#sync)
    // Each call on keys that stay locked would wait as long again. One with a healthy key too does wait, or it would
    // keep that key from the store.
    if (behind.filter(each => each.overdue).length === claims.length) {
      return this.#send(action, claims, shard, undefined, behind[0].overdue)
    }
    return Promise.all(syncs).then(errors => errors.some(Boolean)
      ? this.#send(action, claims, shard, errors.find(Boolean))
      : this.#run(action, claims))
  }

  /**
   * `error` is that of a sync which had to go first. The operation then fails without being sent. With `absence`, the
   * replica decides at once.
   */
  #send (
    action: Action, asked: readonly Claim[], shard: Shard, error?: Error, absence = shard.outage
  ): MaybePromise<Decision[]> {
    const owners = this.#owners
    if (typeof action === 'object') {
      if (!owners.book(asked[0], action)) return [uncounted(asked[0], 'fits')]
      if (action.type === 'refund') action = lessCut(action)
    }
    const claims = asked.map(owners.attach)
    if (absence) return this.#decideLocally({ action, claims, batch: 0 }, absence)

    return new Promise(resolve => this.#start(action, claims, shard, error, (operation, answer, states) => {
      if (Array.isArray(answer)) {
        this.#accept(operation, owners.count(answer, typeOf(action)), states!)
        const isVoid = action === 'acquire' && answer.some(hasTooManySlots) && outcomeOf(answer) === 'admitted'
        return resolve(isVoid ? rollBack(this, answer).then(() => this.#run(action, asked)) : answer)
      }
      // A store that tells of a repeat is back, so it rolls that back and decides again. It cannot roll back a strike.
      if (answer instanceof RepeatError && action === 'acquire' && !this.#askedAgain.has(asked) &&
        !asked.some(({ rule }) => rule.lockout)) {
        this.#askedAgain.add(asked)
        for (const claim of claims) this.#replica.recordOf(claim, operation.batch).follow(claim)
      } else if (!(answer instanceof ShardedError)) {
        return resolve(this.#decideLocally(operation, answer))
      }
      claims.forEach(owners.detach)
      // After the key's other calls have failed too, so that one sync tells of them all.
      resolve(Promise.resolve().then(() => this.#run(action, asked)))
    }))
  }

  /** Calls `end` once. */
  #start (action: Action, claims: readonly Claim[], shard: Shard, error: Error | undefined, end: End): void {
    const askedAt = this.#replica.clock.now()
    const writer = this.#writer
    const finish = (answer: Answer, states?: readonly Entry[]): void => {
      this.#inFlight--
      if (Array.isArray(answer)) {
        this.#replica.setClock(answer[0].at, askedAt)
        if (action === 'acquire') this.#refusals.remember(answer, askedAt - this.#replica.clock.ahead)
      }
      if (answer instanceof OverdueError && !['peek', 'leave'].includes(typeOf(action))) {
        for (const claim of claims) this.#replica.recordOf(claim).overdue = answer
      }
      end(operation, answer, states)
    }
    const resolve: typeof finish = (answer, states) => shard.answered(operation) && finish(answer, states)
    const operation: Operation & PendingCall = {
      action,
      claims,
      writer,
      key: claims[0].key,
      batch: 0,
      floor: writer.batches,
      answered: this.#remote.losesNoAnswer ? ALL_BATCHES : shard.floor ?? writer.batches,
      abandoned: false,
      startedAt: 0,
      restartTimeout: shard.heard,
      fail: finish,
      resolve,
      reject (cause) {
        operation.hasRun = cause instanceof RepeatError
        // These two say that the operation had no effect, and that the store works.
        if (cause instanceof UnreadableKeyError || cause instanceof ShardedError) resolve(cause)
        else shard.failed(operation, safeError(cause))
      }
    }
    this.#inFlight++
    shard.add(operation)
    if (error === undefined) this.#remote.send(operation)
    else shard.failed(operation, new Error(error.message))
  }

  #accept (operation: Operation, decisions: Decision[], states: readonly Entry[]): void {
    const { action } = operation
    if (action !== 'peek' || decisions.every(isWorthLearning)) this.#replica.learn(operation, decisions, states)
    if (action === 'acquire') this.#places.follow(decisions)
  }

  #decideLocally (operation: Failed, error: Error): MaybePromise<Decision[]> {
    const { action, claims, claims: [first] } = operation
    const type = typeOf(action)
    const isUnreadable = error instanceof UnreadableKeyError
    // A place in line lapses by itself, and `list` passes over a key that cannot be read.
    if (type === 'leave' || (isUnreadable && type === 'peek' && first.dryRun)) {
      return this.#owners.count(claims.map(claim => decisionOf(claim, 'fits', 0)), type)
    }
    const isKept = type !== 'peek' && !isUnreadable
    const decisions = this.#owners.count(this.#replica.decide(operation, isKept), type)
    for (const claim of claims) this.#refusals.forget(claim)
    if (type !== 'renew') this.#listener.failed(claims, error)
    if (isKept) this.#syncLater(first.key)
    return NEEDS_STORE.includes(type) && !operation.hasRun ? Promise.reject(error) : decisions
  }

  /** Hands a key back to the store. Gives the error if that fails. */
  readonly #sync = (unsynced: Unsynced): MaybePromise<Error | undefined> => {
    const { claim, syncing } = unsynced
    const replica = this.#replica
    const shard = this.#shardOf(claim.key)
    if (syncing !== undefined || shard.outage !== undefined) return syncing ?? shard.outage
    if (replica.dropIfEmpty(unsynced)) return undefined
    // Charges are dated by the store's clock.
    if (replica.offset === undefined) return this.probe(claim.key).then(() => this.#sync(unsynced), error => error)

    const owner = this.#owners.find(claim) ?? { ...NO_OWNER, id: this.#writer.id }
    return (unsynced.syncing = new Promise(resolve => {
      this.#start(replica.syncOf(unsynced), [{ ...claim, owner }], shard, undefined, (operation, answer, states) => {
        const error = Array.isArray(answer) || answer instanceof UnreadableKeyError ? undefined : answer
        unsynced.syncing = undefined
        if (error !== undefined) this.#syncLater(claim.key)
        else if (replica.synced(unsynced, states?.[0]) && states) this.#accept(operation, answer as Decision[], states)
        resolve(error)
      })
    }))
  }

  /** For a call that failed alone. The end of an outage syncs all keys anyway. */
  #syncLater (key: string): void {
    if (this.#isClosed) return this.#listener.warn('a call to the store failed after close, so its charge may be lost.')
    if (this.#shardOf(key).outage !== undefined) return
    this.#cancelSync ??= after(RETRY_MS, () => this.#syncing.then(() => {
      this.#cancelSync = undefined
      this.#syncAll()
    }), { unref: true })
  }

  /** Tries each key once, after earlier calls of this have ended. It never rejects. */
  #syncAll (): Promise<void> {
    // An earlier sync may have to be repeated first, so each key takes two.
    const syncWhole = (unsynced: Unsynced): unknown => networkClock.now() < this.#giveUpAt &&
      andThen(this.#sync(unsynced), error => error ?? this.#sync(unsynced))
    return (this.#syncing = this.#syncing.then(async () => {
      // The largest first: other processes need those soonest, and a close may not have time for all.
      const waiting = [...this.#replica.unsynced.values()].sort((one, other) => other.charged - one.charged)
      for (let start = 0; start < waiting.length; start += KEYS_PER_STEP) {
        if (start > 0) await nextTurn()
        await Promise.all(waiting.slice(start, start + KEYS_PER_STEP).map(syncWhole))
      }
    }))
  }

  async #close (): Promise<void> {
    const replica = this.#replica
    const countUnsynced = () => [...replica.unsynced.values()].filter(each => !replica.dropIfEmpty(each)).length
    this.#giveUpAt = networkClock.now() + MAX_TIMEOUTS * this.#timeoutMs
    this.#fleet?.close()
    this.#owners.close()
    // An answer may lead to another call, as when it grants a slot to a waiter that has left.
    for (await nextTurn(); this.#inFlight > 0 && networkClock.now() < this.#giveUpAt; await nextTurn()) await sleep(1)
    if (countUnsynced() > 0) {
      await Promise.all([...this.#shards.values()].map(shard => shard.probeBeforeClose()))
      await this.#syncAll()
    }
    this.#isClosed = true
    this.#cancelSync?.()
    for (const shard of this.#shards.values()) shard.close()
    if (countUnsynced() > 0) {
      this.#listener.warn(`closed before the store could be told what happened to ${replica.unsynced.size} key(s). ` +
        'Their charges, refunds and lockouts are lost, and their slots stay taken until they expire.')
    }
    await this.#remote.close()
  }
}

/** The peeks of `list` would crowd out the keys in use, and only a fallback needs the state that others give. */
const isWorthLearning = ({ claim }: Decision) => claim.policy.onStoreError === 'fallback' && !claim.dryRun

/** A call cannot tell of slots that are granted after it has left, so a store that loses them may grant too many. */
const hasTooManySlots = ({ claim, status }: Decision) =>
  isForSlots(claim) && status === 'fits' && claim.owner.held > claim.rule.largestCost
