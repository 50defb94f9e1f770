import type { FastifyRateLimitStore } from '../../types/compat.ts'
import { Store } from '../../types/store.ts'
import { invalidArgument, invalidOption } from '../errors.ts'
import type { PolicyClaim } from '../limiter/policy.ts'
import { ignore } from '../maybe-async.ts'
import type { Claim } from '../stores/claim.ts'
import { decisionOf, uncounted, type Decision } from '../stores/decision.ts'
import type { Change, StoreDriver } from '../stores/store.ts'

function unsupported (): never {
  throw invalidArgument('a store class can only count, read and refund single requests.')
}

/** An instance of the app's `store` class, as the driver of one policy. It keeps its own windows. */
export class ClassStore extends Store implements StoreDriver {
  readonly instance
  readonly watch = unsupported
  readonly keys = unsupported
  readonly update = unsupported
  readonly probe = ignore
  readonly close = ignore

  constructor (instance: FastifyRateLimitStore) {
    super()
    this.instance = instance
  }

  acquire (claims: readonly Claim[]): Promise<Decision[]> {
    return Promise.all(claims.map(claim => claim.cost === 1 ? this.call('incr', claim) : unsupported()))
  }

  /** A request that another store has refused peeks here, and must not fail for lack of `read`. */
  peek (claims: readonly Claim[]): Promise<Decision[]> {
    return Promise.all(claims.map(claim => this.instance.read ? this.call('read', claim) : uncounted(claim, 'fits')))
  }

  adjust (claim: Claim, change: Change): Promise<Decision> {
    return change.type === 'refund' && change.amount === 1 ? this.call('decr', claim) : unsupported()
  }

  async call (method: 'incr' | 'read' | 'decr', claim: Claim): Promise<Decision> {
    const { client, policy, rule: { max, windowMs } } = claim as PolicyClaim
    if (!this.instance[method]) throw invalidOption(`the store class has no ${method} method.`)
    try {
      const { current, ttl } = await new Promise<{ current: number, ttl: number }>((resolve, reject) => {
        this.instance[method]!(client.given, (error, count) => error ? reject(error) : resolve(count!), windowMs, max)
      })
      // A read asks about a request that has not been counted yet.
      const fits = method === 'read' ? current < max : current <= max
      return decisionOf(claim, fits ? 'fits' : 'refused', 0, max - current, Number(current), 0, ttl, fits ? 0 : ttl)
    } catch (error) {
      if (policy.onStoreError === 'allow' || claim.dryRun) return uncounted(claim, 'fits')
      throw error
    }
  }
}
