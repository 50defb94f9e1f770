import type { FastifyRequest } from 'fastify'
import type { Duration, PolicyReference, RefusalReason } from './policy.ts'

/** Where one key stands with one policy. */
export interface Quota {
  max: number
  remaining: number
  /** Milliseconds until the whole quota is back. 0 for concurrency. */
  resetMs: number
}

export interface PolicyResult extends Quota {
  allowed: boolean
  policy: string
  /** 0 when allowed. `undefined` where no wait is known to help: concurrency, or a cost that never fits. */
  retryAfterMs: number | undefined
  reason: RefusalReason | undefined
  /** The store did not answer, so `onStoreError` decided. */
  degraded: boolean
}

/** The result of the policy that refused, or else of the one with the least left. */
export interface AcquireResult extends PolicyResult {
  /** Gives back concurrency slots. Safe to call on any result, and more than once. */
  release: () => Promise<void>
}

export interface PeekResult extends Quota {
  /** The total cost that waits for this key in this process. */
  queued: number
}

export interface RequestOption<Request = FastifyRequest> {
  /** Passed to the policy's functions. */
  request?: Request
}

export interface TryAcquireOptions<Request = FastifyRequest> extends RequestOption<Request> {
  cost?: number
}

export interface AcquireOptions<Request = FastifyRequest> extends TryAcquireOptions<Request> {
  signal?: AbortSignal
}

export interface KeyEvent {
  policy: string
  key: string
}

export interface ChargeEvent<Request = FastifyRequest> extends KeyEvent {
  cost: number
  request: Request | undefined
}

export interface LimiterEvents<Request = FastifyRequest> {
  allowed: ChargeEvent<Request> & { remaining: number, waitedMs: number }
  rejected: ChargeEvent<Request> & { reason: RefusalReason, retryAfterMs: number | undefined, dryRun: boolean }
  queued: ChargeEvent<Request>
  /** A lockout began. */
  blocked: KeyEvent & { retryAfterMs: number | undefined, dryRun: boolean }
  /** A full memory store forgot a live key, or a full queue pushed out its oldest waiter. The store knows a long or unusual key by its hash. */
  evicted: KeyEvent & { from: 'store' | 'queue' }
  storeDown: { error: Error }
  storeUp: { downMs: number }
}

/** Counters since the start, and the gauges `waiting` and `inFlight`, for one process. */
export interface PolicyStats {
  allowed: number
  rejected: number
  dryRunRejected: number
  blocked: number
  queued: number
  waiting: number
  inFlight: number
  /** The total time spent in the queue. */
  waitMs: number
  evictedKeys: number
  evictedWaiters: number
  storeErrors: number
}

export type Key = string | number | bigint
type Policies<Request> = PolicyReference<Request> | ReadonlyArray<PolicyReference<Request>>

export interface Limiter<Request = FastifyRequest> {
  /** Spends all of the policies or none. Waits if one queues or paces. */
  acquire: (policies: Policies<Request>, key: Key, options?: AcquireOptions<Request>) => Promise<AcquireResult>
  /** Like `acquire`, but never waits. */
  tryAcquire: (policies: Policies<Request>, key: Key, options?: TryAcquireOptions<Request>) => Promise<AcquireResult>
  peek: (policy: string, key: Key, options?: RequestOption<Request>) => Promise<PeekResult>
  /** Gives back `cost` (default 1) of the latest charges. */
  refund: (policy: string, key: Key, cost?: number, options?: RequestOption<Request>) => Promise<void>
  /** Forgets the key's charges and its lockout. */
  reset: (policy: string, key: Key) => Promise<void>
  block: (policy: string, key: Key, duration: Duration) => Promise<void>
  on: <Event extends keyof LimiterEvents>(event: Event, listener: (details: LimiterEvents<Request>[Event]) => unknown) => Limiter<Request>
  off: <Event extends keyof LimiterEvents>(event: Event, listener: (details: LimiterEvents<Request>[Event]) => unknown) => Limiter<Request>
  stats: () => Record<string, PolicyStats>
  /** Refuses the waiters and stops the timers. Never closes a Redis client. */
  close: () => Promise<void>
}

/** `request.rateLimit`: the result of each policy that has run, under its name. */
export type RequestRateLimit = Readonly<Record<string, (PolicyResult & { key: string, cost: number }) | undefined>> & {
  /** Corrects this request's charge, up or down. An overdraft delays later requests. */
  settle: (policy: string, actualCost: number) => Promise<void>
  /** Forgets the charges and the lockout of this request's key. */
  reset: (policy: string) => Promise<void>
}
