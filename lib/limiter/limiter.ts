// The API for code: `app.limiter`, and what `createLimiter` gives.
import { isIPv6 } from 'node:net'
import type { AcquireOptions, AcquireResult, Limiter, PolicyResult } from '../../types/limiter.ts'
import type { LimiterOptions } from '../../types/options.ts'
import { normalizeIP } from '../addresses.ts'
import { LimiterError } from '../errors.ts'
import { isPromise, mapInOrder } from '../maybe-async.ts'
import { findPolicy, parseUses } from '../options/choice.ts'
import { toMilliseconds } from '../options/duration.ts'
import { anything, duration, object, refined, wholeNumber } from '../options/schema.ts'
import { parseLimiterOptions } from '../options/top-level.ts'
import { pathTo, validate } from '../options/validate.ts'
import { untilAborted, whenAborted } from './abort.ts'
import { createBid, isTighter, resultOf, type Bid, type Client } from './bid.ts'
import { Engine } from './engine.ts'
import { describeKey, keyText, storeKey } from './keys.ts'
import { ABANDONED, type Outcome } from './outcome.ts'
import { Policy } from './policy.ts'

const cost = wholeNumber(0)
const requestOption = object({ request: anything })
const tryAcquireOptions = object({ request: anything, cost })
const acquireOptions = object({ request: anything, cost, signal: refined('an AbortSignal', value => value instanceof AbortSignal) })

/** A limiter without Fastify: for jobs, WebSocket messages and outgoing calls. */
export function createLimiter<Request = unknown> (options: LimiterOptions<Request>): Limiter<Request> {
  const parsed = parseLimiterOptions(options)
  const engine = new Engine(options)
  const policies = new Map([...parsed].map(([name, policy]) => [name, new Policy(name, policy, pathTo('options.policies', name), engine.monitor)]))
  return limiterOver(engine, policies)
}

export function limiterOver<Request> (engine: Engine, policies: ReadonlyMap<string, Policy>): Limiter<Request> {
  const find = (name: string): Policy => findPolicy(name, 'the policy', policies)

  async function acquire (choice: unknown, key: unknown, options: AcquireOptions<Request> | undefined, mayWait: boolean): Promise<AcquireResult> {
    if (options !== undefined) validate(mayWait ? acquireOptions : tryAcquireOptions, options, 'options', 'INVALID_ARGUMENT')
    const { cost, signal, request } = options ?? {}
    const uses = typeof choice === 'string' ? [{ policy: find(choice), cost }] : parseUses(choice, 'policies', { named: policies }, 'INVALID_ARGUMENT')
    signal?.throwIfAborted()

    // No await while all is synchronous, so that calls are decided in the order that they were made.
    const offered = mapInOrder(uses, use => use.policy.bid(clientOf(use.policy, key, request), use.cost ?? cost))
    const bids = (isPromise(offered) ? await untilAborted(offered, signal) : offered).filter(bid => bid !== undefined)
    const admission = engine.admit(bids, mayWait ? whenAborted(signal) : undefined)
    const outcome = isPromise(admission) ? await settled(admission, bids, signal) : admission
    if (outcome === ABANDONED) throw signal!.reason

    const release = async (): Promise<void> => {
      await Promise.all(bids.map(bid => bid.rule.algorithm.leases && engine.giveBack(bid)))
    }
    return { ...(outcome === undefined ? admittedResult(bids, uses[0].policy) : resultOf(outcome.bid)), release }
  }

  /** A call that is aborted while the store decides has spent nothing. */
  async function settled (admission: PromiseLike<Outcome>, bids: Bid[], signal: AbortSignal | undefined): Promise<Outcome> {
    try {
      return await untilAborted(admission, signal)
    } catch (reason) {
      admission.then(() => bids.forEach(bid => engine.giveBack(bid)))
      throw reason
    }
  }

  const limiter: Limiter<Request> = {
    acquire: (choice, key, options) => acquire(choice, key, options, true),
    tryAcquire: (choice, key, options) => acquire(choice, key, options, false),

    async peek (name, key, options = {}) {
      validate(requestOption, options, 'options', 'INVALID_ARGUMENT')
      const policy = find(name)
      const client = clientOf(policy, key, options.request)
      const rule = await policy.ruleFor(client)
      if (rule === undefined) return { max: Infinity, remaining: Infinity, resetMs: 0, queued: 0 }
      const bid = createBid(policy, rule, 0, client)
      const [{ remaining, resetMs }] = await engine.peek(bid)
      return { max: rule.max, remaining, resetMs, queued: engine.room.lineOf(bid)?.cost ?? 0 }
    },

    async refund (name, key, amount = 1, options = {}) {
      validate(cost, amount, 'the cost', 'INVALID_ARGUMENT')
      validate(requestOption, options, 'options', 'INVALID_ARGUMENT')
      const policy = find(name)
      assertAdjustable(policy, 'refund')
      const client = clientOf(policy, key, options.request)
      const rule = await policy.ruleFor(client)
      if (rule !== undefined && amount > 0) await engine.adjust('refund', createBid(policy, rule, amount, client))
    },

    async reset (name, key) {
      const policy = find(name)
      await engine.adjust('reset', createBid(policy, policy.baseRule, 0, clientOf(policy, key)))
    },

    async block (name, key, length) {
      validate(duration, length, 'the duration', 'INVALID_ARGUMENT')
      const policy = find(name)
      const client = clientOf(policy, key)
      await engine.adjust('block', createBid(policy, policy.baseRule, toMilliseconds(length), client))
      engine.monitor.blocked(policy, client.key, toMilliseconds(length))
    },

    on (event, listener) {
      engine.monitor.listen(event, listener, true)
      return limiter
    },

    off (event, listener) {
      engine.monitor.listen(event, listener, false)
      return limiter
    },

    stats: () => engine.monitor.snapshot(),
    close: () => engine.close()
  }
  return limiter
}

/** Slots and turns are not amounts that could be corrected afterwards. */
export function assertAdjustable ({ name, baseRule: { algorithm } }: Policy, call: string): void {
  if (algorithm.release) throw new LimiterError('INVALID_ARGUMENT', `${call} makes no sense for policy '${name}', which is a '${algorithm.name}'.`)
}

function clientOf (policy: Policy, given: unknown, request?: unknown): Client {
  const text = keyText(given)
  if (!text) throw new LimiterError('INVALID_ARGUMENT', `the key is ${describeKey(given)}, but must be text or a number.`)
  // So that `reset(policy, request.ip)` finds the budget that the request spent.
  const address = policy.options.keyGenerator === undefined ? text : undefined
  const key = address?.includes(':') && isIPv6(address) ? normalizeIP(address, policy.ipv6Subnet) : text
  return { key, storeKey: storeKey(key), generated: typeof given === 'string' ? undefined : given, address, request }
}

function admittedResult (bids: Bid[], first: Policy): PolicyResult {
  const enforced = bids.filter(({ policy }) => !policy.dryRun)
  const counted = enforced.filter(({ verdict }) => verdict.source !== 'nobody')
  const candidates = [counted, enforced, bids].find(({ length }) => length > 0)
  if (candidates === undefined) {
    return { allowed: true, policy: first.name, max: Infinity, remaining: Infinity, resetMs: 0, retryAfterMs: 0, reason: undefined, degraded: false }
  }
  const tightest = candidates.reduce((tightest, bid) => isTighter(bid, tightest) ? bid : tightest)
  return { ...resultOf(tightest), allowed: true, retryAfterMs: 0, reason: undefined }
}
