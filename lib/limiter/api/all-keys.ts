// The calls that go through all keys of a policy, in small steps.
import type { ListedKey, ListOptions } from '../../../types/limiter.ts'
import { all } from '../../maybe-async.ts'
import { validate } from '../../options/validate.ts'
import { boolean, fieldsOf, wholeNumber } from '../../schema.ts'
import type { Policy, PolicyClaim } from '../policy.ts'
import { confirmed, policyNamed, storedClient, type Context } from './arguments.ts'

const MAX_LISTED = 10_000
const listOptions = fieldsOf({ limit: wholeNumber(1, MAX_LISTED), blocked: boolean })

export async function list (context: Context, name: unknown, options: ListOptions = {}): Promise<ListedKey[]> {
  validate(listOptions, options, 'options', 'INVALID_ARGUMENT')
  const { limit = 100, blocked = false } = options
  const policy = policyNamed(context, name)
  const { store } = context.core
  const heaviest = new Heaviest(limit)

  await confirmed(`list for policy '${policy.name}'`, async () => {
    for await (const keys of store.keys([policy])) {
      const peeks = keys.map(({ key }) => store.peek([listingClaim(policy, key)]))
      for (const [{ claim: { key }, used, resetMs, lockout, source }] of await all(peeks)) {
        if (source !== 'store') throw new Error('it failed on a key')
        const blockedMs = lockout?.blockedMs ?? 0
        if (blockedMs > 0 || (!blocked && used > 0)) heaviest.offer({ key, used, resetMs, blockedMs })
      }
    }
  })
  return heaviest.keys
}

/** Marked as a dry run, so that the fallback and the refusal cache do not remember every key that is listed. */
const listingClaim = (policy: Policy, key: string): PolicyClaim =>
  ({ ...policy.claimWithoutRequest(storedClient(key)), dryRun: true })

export async function resetAll (context: Context, name: unknown): Promise<void> {
  const policies = name === undefined ? [...context.policies.values()] : [policyNamed(context, name)]
  const { store } = context.core
  await confirmed('resetAll', async () => {
    for await (const keys of store.keys(policies)) {
      await all(keys.map(({ policy, key }) => {
        const claim = (policy as Policy).claimWithoutRequest(storedClient(key))
        return store.adjust(claim, { type: claim.rule.algorithm.holds === 'leases' ? 'unblock' : 'reset' })
      }))
    }
  })
}

/** The heaviest keys so far, in order. It never holds more than `limit`. */
class Heaviest {
  readonly keys: ListedKey[] = []
  readonly #names = new Set<string>()
  readonly #limit: number

  constructor (limit: number) {
    this.#limit = limit
  }

  offer (listed: ListedKey): void {
    const { keys } = this
    if ((keys.length === this.#limit && !goesBefore(listed, keys.at(-1)!)) || this.#names.has(listed.key)) return
    let [low, high] = [0, keys.length]
    while (low < high) {
      const middle = (low + high) >> 1
      if (goesBefore(listed, keys[middle])) high = middle
      else low = middle + 1
    }
    keys.splice(low, 0, listed)
    this.#names.add(listed.key)
    if (keys.length > this.#limit) this.#names.delete(keys.pop()!.key)
  }
}

/** Ties go by name, so that every store gives the same list. */
const goesBefore = (one: ListedKey, other: ListedKey): boolean =>
  one.used === other.used ? one.key < other.key : one.used > other.used
