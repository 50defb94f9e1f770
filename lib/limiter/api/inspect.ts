// The calls that only look: at one key, at all keys of a policy, and at the policies themselves.
import type { ListedKey, ListOptions, PolicyInfo, Usage } from '../../../types/limiter.ts'
import { toMilliseconds } from '../../duration.ts'
import { all, mapInOrder } from '../../maybe-async.ts'
import { compareText } from '../../numbers.ts'
import { parseUses, type Use } from '../../options/choice.ts'
import { anything, boolean, fieldsOf, wholeNumber } from '../../schema.ts'
import { MemoryStore } from '../../stores/memory/memory-store.ts'
import { isStoredForm, storedClient, type Client } from '../client.ts'
import type { Core } from '../core.ts'
import { NOT_WAITING, type Policy, type PolicyDecision } from '../policy.ts'
import { exemptResult, resultOf } from '../result.ts'
import {
  clientOf, confirmed, parseArgument, policyNamed, requestOptions, unavailable, type Calls, type Context
} from './arguments.ts'

const listOptions = fieldsOf({ limit: wholeNumber(1, 10_000), blocked: boolean, key: anything })

export function inspectingCalls (context: Context): Calls<'peek' | 'usage' | 'list' | 'policies'> {
  const { core, policies } = context
  return {
    async peek (name, key, options = {}) {
      const policy = policyNamed(context, name)
      const client = clientOf(policy, key, parseArgument(requestOptions, options))
      const [{ policy: _policy, key: _key, ...result }] = await peekAll(core, [{ policy }], [client])
      return result
    },

    async usage (choice, requestOrKey) {
      const uses = parseUses(choice, 'policies', policies)
      const request = typeof requestOrKey === 'object' ? requestOrKey ?? undefined : undefined
      const clients = await mapInOrder(uses, ({ policy, key = requestOrKey }) =>
        request && key === request && policy.identify ? policy.identify(request) : clientOf(policy, key, { request }))
      return peekAll(core, uses, clients)
    },

    async list (name, options = {}) {
      const keys = heaviestKeys(policyNamed(context, name), parseArgument(listOptions, options))
      return confirmed(`list for policy '${name}'`, keys)
    },

    policies: () => [...policies.values()].map(describePolicy)
  }
}

/** Judges a request of the usual cost as `tryAcquire` would. A cost function needs the real request, so counts as 1. */
async function peekAll (core: Core, uses: Array<Use<Policy>>, clients: Client[]): Promise<Usage[]> {
  const claims = await mapInOrder([...uses.entries()], ([index, { policy, cost = policy.options.cost }]) =>
    policy.claimOrThrow(clients[index], typeof cost === 'number' ? cost : 1, NOT_WAITING))
  const decisions = claims.length === 0 ? [] : await core.store.peek(core.admitter.placed(claims, false))
  return uses.map(({ policy }, index) => {
    const decision = decisions.find(({ claim }) => claim.policy === policy) as PolicyDecision | undefined
    if (decision?.source === 'nobody') throw unavailable(`peek for policy '${policy.name}'`)
    const { allowed, ...result } = decision ? resultOf(policy.withOverrideEnd(decision)) : exemptResult(policy)
    return {
      ...result,
      ...decision?.claim.dryRun && { retryAfterMs: 0, reason: undefined },
      key: clients[index].key,
      queued: (decision && core.admitter.queues?.costFor(decision.claim)) ?? 0,
      blockedMs: decision?.lockout?.blockedMs ?? 0
    }
  })
}

async function heaviestKeys (policy: Policy, { limit = 100, blocked, key }: ListOptions): Promise<ListedKey[]> {
  const { store } = policy.host
  const only = key === undefined ? undefined : clientOf(policy, key)
  const pages = only ? [[{ key: isStoredForm(only.key) ? only.key : only.storeKey }]] : store.keys([policy])
  // By key, since a store may give one twice.
  let found = new Map<string, ListedKey>()
  const heaviest = () => [...found.values()].sort(heaviestFirst).slice(0, limit)

  for await (const page of pages) {
    // As a dry run, so that the replica and the refusal cache do not remember every key that is listed.
    const peeks = page.map(({ key }) =>
      store.peek([{ ...policy.claimWithoutRequest(storedClient(key)), dryRun: true }]))
    for (const [{ claim: { key }, used, resetMs, lockout, source }] of await all(peeks)) {
      if (source !== 'store') throw new Error('it failed on a key')
      const blockedMs = lockout?.blockedMs ?? 0
      if (blockedMs > 0 || (!blocked && used > 0)) found.set(key, { key, used, resetMs, blockedMs })
    }
    if (found.size > 2 * limit) found = new Map(heaviest().map(listed => [listed.key, listed]))
  }
  return heaviest()
}

/** Ties go by name, so that every store gives the same list. */
const heaviestFirst = (one: ListedKey, other: ListedKey) =>
  other.used - one.used || compareText(one.key, other.key)

const LIMITS =
  ['max', 'timeWindow', 'refill', 'period', 'timeZone', 'anchor', 'capacity', 'segments', 'cost', 'adaptive']
const DURATIONS = ['timeWindow', 'maxWait', 'duration', 'maxDuration']

function describePolicy ({ name, mode, options, routes, host }: Policy): PolicyInfo {
  const { algorithm, queue, block } = options
  return {
    name,
    algorithm,
    mode,
    shared: !(host.findStore(options.store, name) instanceof MemoryStore),
    limits: describeFields(options, LIMITS),
    queue: queue?.max ? describeFields(queue) : undefined,
    block: block && describeFields(block),
    routes: [...routes]
  } as PolicyInfo
}

function describeFields (fields: object, names = Object.keys(fields)): object {
  const entries = Object.entries(fields).filter(([name]) => names.includes(name))
  return Object.fromEntries(entries.map(([name, value]) => {
    if (typeof value === 'function') return [name, 'per-request']
    return [name, DURATIONS.includes(name) ? toMilliseconds(value) : structuredClone(value)]
  }))
}
