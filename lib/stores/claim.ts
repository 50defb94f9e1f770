// What a request asks of a store.
import type { StoreErrorMode } from '../../types/policy.ts'
import type { Store } from '../../types/store.ts'
import type { Terms, Owner, Place } from '../algorithms/algorithm.ts'
import type { Rule } from '../algorithms/rule.ts'

/** A policy as stores see it. */
export interface StorePolicy {
  /** The same in every process. It holds no braces, which Redis Cluster would read. */
  readonly name: string
  readonly algorithm: { readonly name: string }
  readonly onStoreError: StoreErrorMode
  /** Its own store, in place of the limiter's. */
  readonly store?: Store | undefined
  /** Told when a full store forgets a key that still mattered. */
  keyEvicted? (key: string): void
}

/**
 * One request's demand on one key of one policy. It never changes: a retry makes a new one. Only its owner is live,
 * so that the store is told what is held when the call leaves.
 */
export interface Claim extends Terms {
  readonly policy: StorePolicy
  /** Short printable ASCII without braces. */
  readonly key: string
  readonly rule: Rule
  /** It is counted and judged, but never refuses or delays the request. */
  readonly dryRun: boolean
}

/** The place of a request that meets no queue. */
export const NO_QUEUE: Place = { mayWait: false, behind: false, waited: false, hasTicket: false, demand: 0, leadMs: 0 }

export const NO_OWNER: Owner = { id: '', serial: 0, held: 0, released: 0, unconfirmed: 0, pending: 0, leaseMs: 0 }

export function claimOn (policy: StorePolicy, key: string, rule: Rule, cost = 0, owner = NO_OWNER): Claim {
  return { policy, key, rule, cost, dryRun: false, place: NO_QUEUE, owner }
}

/** Whether the claim is for slots, which only a release gives back. Time gives back any other cost. */
export const isForSlots = ({ rule }: Claim): boolean => rule.algorithm.holds === 'leases'

/** Whether the store may keep leases or tickets for the claim, under its owner's name. */
export const needsOwner = ({ rule }: Claim): boolean => rule.algorithm.holds !== undefined

/** A copy that can be kept for long, since it holds on to no request. */
export const bare = ({ policy, key, rule, cost }: Claim, owner?: Owner): Claim =>
  claimOn(policy, detach(key), rule, cost, owner)

/** V8 copies a shorter part of a string, and makes a longer one point into the whole. */
const SHORTEST_SLICE = 13

/** A key cut from a header would keep the whole header alive, so what is kept is a copy. */
export function detach (key: string): string {
  return key.length < SHORTEST_SLICE ? key : Buffer.from(key, 'latin1').toString('latin1')
}

/** The version of the keys' names, which docs/format.md describes. */
export const FORMAT = 'v1:'

/** The hash tag of the overrides. It cannot collide with a client's key, which is hashed if it holds a `~`. */
export const OVERRIDES_KEY = '~overrides'

/** What follows the client's key in a name. */
export const nameEnding = ({ name, algorithm }: StorePolicy): string => `}:${name}:${algorithm.name}`

/** The braces are a Cluster hash tag. */
export const keyName = ({ key, policy }: StoredKey): string => `{${key}${nameEnding(policy)}`

export interface StoredKey {
  readonly policy: StorePolicy
  readonly key: string
}

/** Reads those of the names that `keyName` made for one of the policies. */
export function parseKeyNames (names: readonly string[], policies: readonly StorePolicy[]): StoredKey[] {
  const byEnding = new Map(policies.map(policy => [nameEnding(policy), policy]))
  return names.flatMap(name => {
    const end = name.indexOf('}')
    const policy = byEnding.get(name.slice(end))
    return policy === undefined ? [] : { policy, key: name.slice(1, end) }
  })
}
