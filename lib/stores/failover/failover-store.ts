import { LATEST } from '../../algorithms/algorithm.ts'
import { fixedWindow } from '../../algorithms/fixed-window.ts'
import { LimiterError } from '../../errors.ts'
import { ignore } from '../../maybe-async.ts'
import { MemoryStore } from '../memory/memory-store.ts'
import {
  admitted, followUp, Store, undoing, UNHEARD, UnreadableKeyError,
  type Action, type Budget, type Claim, type SharedStore, type Verdict
} from '../store.ts'
import { Breaker, type BreakerListener } from './breaker.ts'
import { Deadlines } from './deadlines.ts'
import { KnownRefusals, uncounted } from './known-refusals.ts'

export interface FailoverListener extends BreakerListener {
  /** The store did not serve these claims. `unreadable`: it works, but one of their keys is spoilt. */
  failed (claims: readonly Claim[], unreadable: boolean): void
}

const PROBE: Budget = { name: '(probe)', dryRun: false, onStoreError: 'reject', keyEvicted: ignore }

/** Stands between a limiter and a shared store, so that no request waits on that store for long, or fails with it. */
export class FailoverStore extends Store {
  readonly #shared: SharedStore
  readonly #listener: FailoverListener
  readonly #fallback = new MemoryStore()
  readonly #refusals = new KnownRefusals()
  readonly #deadlines: Deadlines
  readonly #breaker: Breaker
  /** Leases that the store may still hold for requests that are over. */
  readonly #owed: Claim[] = []
  readonly #adjustments = new Set<Promise<unknown>>()

  constructor (shared: SharedStore, listener: FailoverListener) {
    super()
    this.#shared = shared
    this.#listener = listener
    this.#deadlines = new Deadlines(shared.timeoutMs)
    this.#breaker = new Breaker({
      down: error => listener.down(error),
      up: downMs => {
        for (const claim of this.#owed.splice(0)) this.#adjust('release', claim).catch(ignore)
        listener.up(downMs)
      }
    })
  }

  /** `acquire` always gives verdicts. The other actions reject if the store did not take them. */
  run (action: Action, claims: readonly Claim[]): Verdict[] | Promise<Verdict[]> {
    if (action === 'acquire') return this.#acquire(claims)
    if (action === 'peek') return this.#peek(claims[0])
    if (claims[0].source === 'nobody') return []
    return claims[0].source === 'fallback' ? this.#fallback.run(action, claims) : this.#adjust(action, claims[0])
  }

  watch (claim: Claim, wake: () => void): () => void {
    const stops = [this.#shared.watch(claim, wake), this.#fallback.watch(claim, wake)]
    return () => stops.forEach(stop => stop())
  }

  /** Ends once the last releases have left, so that the user may close the client next. */
  async close (): Promise<void> {
    this.#breaker.stop()
    this.#shared.rest()
    await Promise.allSettled(this.#adjustments)
  }

  #acquire (claims: readonly Claim[]): Verdict[] | Promise<Verdict[]> {
    if (this.#breaker.down) return this.#standIn(claims, false)
    const known = this.#refusals.recall(claims)
    if (known !== undefined) return known

    const askedAt = Date.now()
    return new Promise(resolve => this.#ask('acquire', claims, verdicts => {
      this.#refusals.remember(claims, verdicts, askedAt)
      resolve(verdicts)
    }, error => {
      const unreadable = error instanceof UnreadableKeyError
      // If only the reply was lost, the store holds these leases.
      if (!unreadable) this.#owed.push(...claims.filter(holdsLease).map(claim => followUp(claim, UNHEARD)))
      resolve(this.#standIn(claims, unreadable))
    }))
  }

  /** Decides as each policy's `onStoreError` says, still all or nothing. */
  #standIn (claims: readonly Claim[], unreadable: boolean): Verdict[] {
    const verdicts = claims.map(claim => {
      const { onStoreError, dryRun } = claim.policy
      return this.#refusals.standing(claim) ?? uncounted(onStoreError === 'reject' && !dryRun ? 'unavailable' : 'fits')
    })
    const local = claims.filter(({ policy }, index) => policy.onStoreError === 'fallback' && verdicts[index].source === 'nobody')
    if (local.length > 0) {
      this.#fallback.run(admitted(claims, verdicts) ? 'acquire' : 'peek', local).forEach((verdict, index) => {
        verdict.source = 'fallback'
        verdicts[claims.indexOf(local[index])] = verdict
      })
    }
    this.#listener.failed(claims, unreadable)
    return verdicts
  }

  async #peek (claim: Claim): Promise<Verdict[]> {
    try {
      return await this.#demand('peek', claim)
    } catch (error) {
      // A peek costs 0, which no refusal covers.
      const standing = this.#refusals.standing({ ...claim, cost: 1 })
      if (standing !== undefined) return [standing]
      if (claim.policy.onStoreError === 'fallback') return this.#fallback.run('peek', [claim])
      throw error
    }
  }

  async #adjust (action: Action, claim: Claim): Promise<Verdict[]> {
    this.#refusals.revise(action, claim)
    const adjustment = this.#demand(action, claim)
    this.#adjustments.add(adjustment)
    // These two must hold in the next outage as well, or in this one.
    if (action === 'reset' || action === 'block') this.#fallback.run(action, [claim])
    try {
      const verdicts = await adjustment
      // Again, for a refusal that was on its way.
      this.#refusals.revise(action, claim)
      return verdicts
    } catch (error) {
      if (action === 'release' && holdsLease(claim) && this.#breaker.down) this.#owed.push(claim)
      // The refund of one charge that the store took must not undo another that the fallback took.
      const appliesLocally = action === 'charge' || (action === 'refund' && claim.spentAt === LATEST)
      if (appliesLocally && !holdsLease(claim)) this.#fallback.run(action, [claim])
      throw error
    } finally {
      this.#adjustments.delete(adjustment)
    }
  }

  /** Asks for an answer that only the store can give. */
  #demand (action: Action, claim: Claim): Promise<Verdict[]> {
    return new Promise((resolve, reject) => {
      const fail = (cause?: Error): void => {
        this.#listener.failed([claim], cause instanceof UnreadableKeyError)
        const why = cause?.message ?? 'it is down'
        reject(new LimiterError('STORE_UNAVAILABLE', `the store did not confirm ${action} for policy '${claim.policy.name}': ${why}`))
      }
      if (this.#breaker.down) fail()
      else this.#ask(action, [claim], resolve, fail)
    })
  }

  /** Calls one of the two callbacks, within the timeout. */
  #ask (action: Action, claims: readonly Claim[], succeed: (verdicts: Verdict[]) => void, fail: (error: Error) => void): void {
    const answer = this.#shared.run(action, claims)
    let abandoned = claims
    const failWith = (cause: unknown): void => {
      if (cause instanceof UnreadableKeyError) return fail(cause)
      // A copy, since a waiter's claim changes when it tries again.
      abandoned = claims.map(claim => followUp(claim, UNHEARD))
      const error = withoutKeys(cause)
      const keys = claims.map(({ key }) => key)
      const probe = probeFor(claims[0])
      this.#breaker.trip(error, () => Promise.all(keys.map(key =>
        new Promise((resolve, reject) => this.#ask('charge', [{ ...probe, key }], resolve, reject)))))
      fail(error)
    }
    const inTime = this.#deadlines.start(() => failWith(`no answer within ${this.#shared.timeoutMs} ms`))

    answer.then(verdicts => {
      if (inTime()) succeed(verdicts)
      else if (action === 'acquire') for (const [undo, claim] of undoing(abandoned, verdicts)) this.#shared.run(undo, [claim]).catch(ignore)
    }, error => {
      if (inTime()) failWith(error)
    })
  }
}

const holdsLease = ({ rule }: Claim): boolean => rule.algorithm.leases === true

/** A write that lasts a millisecond. Made under the key that failed, it reaches the same Cluster node. */
function probeFor (claim: Claim): Claim {
  const rule = { ...claim.rule, algorithm: fixedWindow, windowMs: 1, calendar: undefined, lockout: undefined }
  return { ...followUp(claim, UNHEARD, 1), policy: PROBE, rule }
}

/** A client's error carries its command, and the keys in that may be secrets. */
function withoutKeys (cause: unknown): Error {
  const message = cause instanceof Error ? cause.message || cause.constructor.name : String(cause)
  return new Error(message.replace(/\{[^}]*\}?/g, '{...}'))
}
