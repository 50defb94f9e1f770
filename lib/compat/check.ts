// The function that `fastify.createRateLimit()` gives.
import type { RateLimitCheck } from '../../types/compat.ts'
import { LimiterError } from '../errors.ts'
import { toSeconds } from '../http/headers.ts'
import type { Identifier } from '../http/identify.ts'
import type { RouteUse } from '../http/plan.ts'
import { unavailable } from '../limiter/api/arguments.ts'
import type { Core } from '../limiter/core.ts'
import type { PolicyClaim } from '../limiter/policy.ts'
import { refuses, type Decision } from '../stores/decision.ts'
import { extrasOf, type Extras } from './extras.ts'
import type { Penalties } from './penalties.ts'

const CALL = 'a check from createRateLimit'

interface KeyState {
  readonly remaining: number
  readonly ttl: number
  readonly isExceeded: boolean
  readonly isBanned: boolean
}

export class Checks {
  readonly #core: Core
  readonly #identifier: Identifier
  readonly #penalties: Penalties

  constructor (core: Core, identifier: Identifier, penalties: Penalties) {
    this.#core = core
    this.#identifier = identifier
    this.#penalties = penalties
  }

  create ({ policy, bind }: RouteUse): RateLimitCheck {
    if (policy.algorithm.holds !== undefined) {
      throw new LimiterError('INVALID_OPTION',
        `createRateLimit cannot hold a place under '${policy.algorithm.name}'. Use app.limiter.acquire.`)
    }
    const extras = extrasOf(policy)!
    return async (request, options) => {
      bind?.(request)
      const client = await this.#identifier.identify(policy, request)
      const key = client.given
      // Again, since another check of this policy may have had the request meanwhile.
      bind?.(request)
      const claim = await policy.claim(client)
      if (claim === undefined) return { isAllowed: true, key }

      const { remaining, ttl, isExceeded, isBanned } = await (options?.refund === true
        ? this.#refund(claim, extras)
        : options?.increment === false ? this.#peek(claim, extras) : this.#count(claim, extras))
      const { max, windowMs: timeWindow } = claim.rule
      const ttlInSeconds = toSeconds(ttl)
      return { isAllowed: false, key, max, timeWindow, remaining, ttl, ttlInSeconds, isExceeded, isBanned }
    }
  }

  async #count (claim: PolicyClaim, extras: Extras): Promise<KeyState> {
    const { decisions: [decision], refusal } = (await this.#core.admitter.admit([claim]))!
    const figures = figuresOf(decision)
    if (refusal === undefined) return { ...figures, isExceeded: false, isBanned: false }
    const { waitMs = figures.ttl, isBanned } = await this.#penalties.impose(refusal, extras, true)
    return { ...figures, ttl: waitMs, isExceeded: true, isBanned }
  }

  /** Asks whether the next request would fit, so a key that has just reached its limit counts as exceeded. */
  async #peek (claim: PolicyClaim, extras: Extras): Promise<KeyState> {
    const [decision] = await this.#core.store.peek([claim])
    const figures = figuresOf(decision)
    const isBanned = extras.ban !== Infinity && await this.#penalties.excessOf(decision, claim, extras) > extras.ban
    return { ...figures, isExceeded: refuses(decision), isBanned }
  }

  async #refund (claim: PolicyClaim, extras: Extras): Promise<KeyState> {
    const { store } = this.#core
    let decision: Decision
    try {
      decision = await store.adjust(claim, { type: 'refund', amount: claim.cost })
    } catch {
      // The store is down, and the refund was made locally. A peek gives the answer that `skipOnError` asks for.
      [decision] = await store.peek([claim])
    }
    const figures = figuresOf(decision)
    const excess = await this.#penalties.excessOf(decision, claim, extras)
    return { ...figures, isExceeded: excess > 0, isBanned: excess > extras.ban }
  }
}

function figuresOf ({ claim, status, source, remaining, resetMs }: Decision): Pick<KeyState, 'remaining' | 'ttl'> {
  if (status === 'unavailable') throw unavailable(CALL)
  return { remaining: source === 'nobody' ? claim.rule.max : remaining, ttl: resetMs }
}
