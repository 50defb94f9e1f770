import type { LimiterEvents, PolicyStats } from '../../types/limiter.ts'
import type { Logger } from '../../types/options.ts'
import { getOrInsert } from '../maps.ts'
import { attempt } from '../maybe-async.ts'
import { validate } from '../options/validate.ts'
import { callback, oneOf } from '../schema.ts'

const MINUTE_MS = 60_000

const EFFECT_OF_FULL = {
  'memory store': 'keys that still count, whose clients start afresh. Raise maxKeys, as in ' +
    'store: new MemoryStore({ maxKeys }).',
  fallback: 'its least used keys. Their clients start afresh, and the store will not hear of their charges.'
}

type Events = LimiterEvents<unknown>

/** Tells users what happens: counters, events and log lines. No line holds a client's key, which may be a secret. */
export class Monitor {
  readonly #logger
  readonly #stats = new Map<string, PolicyStats>()
  /** When each warning, or each topic of `warnOnceAMinute`, was last logged. */
  readonly #warnedAt = new Map<string, number>()
  readonly listeners: { [Event in keyof Events]: Array<(details: Events[Event]) => unknown> } = {
    allowed: [],
    rejected: [],
    queued: [],
    blocked: [],
    evicted: [],
    adapted: [],
    storeDown: [],
    storeUp: []
  }

  constructor (logger: Logger | undefined) {
    this.#logger = logger
  }

  statsOf (policy: string): PolicyStats {
    return getOrInsert(this.#stats, policy, () => ({
      allowed: 0,
      rejected: 0,
      dryRunRejected: 0,
      blocked: 0,
      queued: 0,
      waiting: 0,
      inFlight: 0,
      waitMs: 0,
      evictedKeys: 0,
      evictedWaiters: 0,
      storeErrors: 0,
      storeDown: 0
    }))
  }

  snapshot (isStoreDown: boolean): Record<string, PolicyStats> {
    const storeDown = Number(isStoreDown)
    return Object.fromEntries([...this.#stats].map(([policy, stats]) => [policy, { ...stats, storeDown }]))
  }

  listen (event: keyof Events, listener: (details: never) => unknown, listening: boolean): void {
    validate(oneOf(...Object.keys(this.listeners)), event, 'the event', 'INVALID_ARGUMENT')
    validate(callback, listener, 'the listener', 'INVALID_ARGUMENT')
    const others = this.listeners[event].filter(other => other !== listener)
    Object.assign(this.listeners, { [event]: listening ? [...others, listener] : others })
  }

  keyEvicted (policy: string, key: string, full: keyof typeof EFFECT_OF_FULL): void {
    this.statsOf(policy).evictedKeys++
    this.warnOnceAMinute(full, { policy }, `the ${full} is full, and forgets ${EFFECT_OF_FULL[full]}`)
    this.emit('evicted', { policy, key, from: 'store' })
  }

  /** It never throws: its callers are in the middle of a decision, and may hold a slot. */
  log (level: keyof Logger, details: object, message: string): void {
    attempt(() => this.#logger?.[level](details, `fastify-limiter: ${message}`), () => warnProcess(message))
  }

  /** For a set-up that does not do what its author meant: once for each message, and even without a logger. */
  warn (message: string): void {
    if (this.#warnedAt.has(message)) return
    this.#warnedAt.set(message, 0)
    if (this.#logger === undefined) warnProcess(message)
    else this.log('warn', {}, message)
  }

  /** For what can happen on every request. A clock that is set back does not silence it. */
  warnOnceAMinute (topic: string, details: object, message: string): void {
    if (Math.abs(Date.now() - (this.#warnedAt.get(topic) ?? -Infinity)) < MINUTE_MS) return
    this.#warnedAt.set(topic, Date.now())
    this.log('warn', details, message)
  }

  /** Logs an error in the set-up each time. Without a logger, it warns of it once. */
  setUpError (err: Error, message: string): void {
    if (this.#logger === undefined) this.warn(message)
    else this.log('error', { err }, message)
  }

  emit<Event extends keyof Events> (event: Event, details: Events[Event]): void {
    for (const listener of this.listeners[event]) {
      attempt(() => listener(details), err => this.log('error', { err }, `a listener of '${event}' failed`))
    }
  }
}

const warnProcess = (message: string) => process.emitWarning(message, 'FastifyLimiterWarning')
