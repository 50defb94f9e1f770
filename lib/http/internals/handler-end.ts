// Says when a request's work is over, for which Fastify has no hook: a handler goes on after its client has left,
// and may hand its work to a callback. So the handler is wrapped, and the reply's `send` and `then` are watched.
import type { FastifyReply, FastifyRequest } from 'fastify'
import type { LeaseLimits } from '../../algorithms/concurrency.ts'
import type { Rule } from '../../algorithms/rule.ts'
import { LimiterError } from '../../errors.ts'
import type { Grant } from '../../limiter/grant.ts'
import { ignore, isPromise } from '../../maybe-async.ts'
import { networkClock } from '../../network-clock.ts'
import { after } from '../../timer.ts'
import { whenResponseEnds } from './connection.ts'
import { isHandlerTimeout, routeContextOf, type Handler } from './fastify.ts'

/** Where a request keeps its `Work`. */
const WORK = Symbol('fastify-limiter.work')

type WorkingRequest = FastifyRequest & { [WORK]?: Work }

const watchedHandlers = new WeakSet<Handler>()

/** Releases a lease once the handler has finished, and the response is over or the client gone. */
export function releaseAfterWork (request: WorkingRequest, reply: FastifyReply, lease: Grant): void {
  // The handler is wrapped at a route's first request, since `onRoute` misses routes declared before the plugin.
  const route = routeContextOf(request)
  if (route?.handler === undefined) {
    throw new LimiterError('UNSUPPORTED_FASTIFY',
      `concurrency policies cannot watch handlers in Fastify ${request.server.version}. Upgrade fastify-limiter.`)
  }
  if (!watchedHandlers.has(route.handler)) watchedHandlers.add(route.handler = watched(route.handler))
  const work = request[WORK] ??= new Work(reply)
  work.hold(lease)
}

const watched = (handler: Handler): Handler => (request: WorkingRequest, reply) => {
  const work = request[WORK]
  return work ? work.run(handler, request) : handler(request, reply)
}

/**
 * docs/architecture.md draws the transitions.
 * - `idle`: it has not begun, or has finished.
 * - `running`: it finishes by returning, or by settling its promise.
 * - `awaiting`: its promise waits on the reply, which may never resolve once the client has gone.
 * - `resumed`: the reply woke it before anything of its own was sent, so a callback is still at work.
 * - `callback`: it has handed over to callbacks, and finishes by sending the reply.
 * - `barred`: the client left during an earlier hook, and the slot is another request's by now.
 */
type HandlerState = 'idle' | 'running' | 'awaiting' | 'resumed' | 'callback' | 'barred'

/**
 * - `unsent`, `sent`: whether `send` has been called for the handler.
 * - `timing out`: Fastify is answering for a `handlerTimeout`.
 * - `timed out`: that response is over, and the handler's own `send` is still to come.
 */
type ReplyState = 'unsent' | 'sent' | 'timing out' | 'timed out'

/** Returned to Fastify in place of a handler's promise, so that it does not reply ahead of the handler's callback. */
const never = (): Promise<never> => new Promise(ignore)

/** One request's handler and response, and the leases that return when both are over. */
class Work {
  readonly #reply: FastifyReply
  #leases: Grant[] | undefined
  #handler: HandlerState = 'idle'
  #replyState: ReplyState = 'unsent'
  #responseIsOver = false
  /** The handler threw, rejected or sent an error. */
  #hasFailed = false
  #send: FastifyReply['send'] | undefined
  #then: FastifyReply['then'] | undefined
  #cancelGrace: (() => void) | undefined

  constructor (reply: FastifyReply) {
    this.#reply = reply
    whenResponseEnds(reply, () => {
      this.#responseIsOver = true
      if (this.#replyState === 'timing out') this.#replyState = 'timed out'
      this.#releaseIfOver()
    })
  }

  hold (lease: Grant): void {
    this.#leases = this.#leases === undefined ? [lease] : [...this.#leases, lease]
    this.#releaseIfOver()
  }

  run (handler: Handler, request: FastifyRequest): unknown {
    const reply = this.#reply
    if (this.#handler === 'barred') return undefined
    // `reply.callNotFound()` enters a second handler.
    if (this.#handler !== 'idle') return handler(request, reply)

    this.#send ??= reply.send
    this.#then ??= reply.then
    reply.send = Work.#watchedSend
    reply.then = Work.#watchedThen
    this.#handler = 'running'
    let next: HandlerState = 'idle'
    try {
      const result = handler(request, reply)
      if (result === undefined || result === reply) next = 'callback'
      else if (isPromise(result)) next = this.#handler
      return next === 'idle' || next === 'callback' ? result : this.#follow(result)
    } catch (error) {
      this.#hasFailed = true
      throw error
    } finally {
      this.#enter(next)
    }
  }

  /** Calls `then` on the handler's result only once, since some query builders run again for each call. */
  #follow (result: unknown): Promise<unknown> {
    return Promise.resolve(result).then(payload => {
      const callbackIsAtWork = this.#handler === 'resumed' && payload === undefined && !this.#hasReplied()
      this.#enter(callbackIsAtWork ? 'callback' : 'idle')
      return callbackIsAtWork ? never() : payload
    }, error => {
      this.#hasFailed = true
      this.#enter('idle')
      throw error
    })
  }

  static #watchedSend (this: FastifyReply, payload?: unknown): FastifyReply {
    const work = (this.request as WorkingRequest)[WORK]!
    if (payload instanceof Error) work.#hasFailed = true
    // After a timeout's reply, the handler's own is still to come, unless it was sent first.
    if (work.#replyState === 'unsent' && isHandlerTimeout(payload)) work.#replyState = 'timing out'
    else if (work.#replyState !== 'timing out') work.#replyState = 'sent'
    try {
      return work.#send!.call(this, payload)
    } finally {
      work.#releaseIfOver()
    }
  }

  /** Before 5.12.9, Fastify also resolves this when the client hangs up, as all versions do after a timeout. */
  static #watchedThen (this: FastifyReply, fulfilled: () => void, rejected?: (error: Error) => void): void {
    const work = (this.request as WorkingRequest)[WORK]!
    const leftToCallback = work.#replyState === 'unsent' && !this.sent
    const wake = (state: HandlerState): void => { if (work.#handler === 'awaiting') work.#handler = state }
    if (work.#handler === 'running') work.#handler = 'awaiting'
    work.#then!.call(this, () => {
      wake(leftToCallback ? 'resumed' : 'running')
      fulfilled()
    }, error => {
      wake('running')
      rejected?.(error)
    })
    work.#releaseIfOver()
  }

  #enter (state: HandlerState): void {
    this.#handler = state
    this.#releaseIfOver()
  }

  #releaseIfOver (): void {
    const leases = this.#leases
    if (!this.#responseIsOver || leases === undefined) return
    if (this.#handler === 'awaiting') this.#expectWaking()
    else if (this.#handler === 'callback' && !this.#hasReplied()) this.#cancelGrace ??= this.#startGrace(leases)
    else if (this.#handler !== 'running' && this.#handler !== 'resumed') this.#release(leases)
  }

  /** If the reply's `then` is going to resolve, it does so within this turn. Otherwise only a callback is left. */
  #expectWaking (): void {
    networkClock.setImmediate(() => { if (this.#handler === 'awaiting') this.#enter('callback') })
  }

  /** A callback that has seen its client leave may never reply, so it gets the longest `leaseTime` and no more. */
  #startGrace (leases: Grant[]): () => void {
    const graceMs = Math.max(...leases.map(({ decision }) => (decision.claim.rule as Rule & LeaseLimits).leaseMs))
    return after(graceMs, () => this.#enter('idle'), { unref: true })
  }

  #hasReplied (): boolean {
    // A handler may also write to the raw response.
    return this.#replyState === 'unsent' ? this.#reply.sent || this.#reply.raw.headersSent : this.#replyState === 'sent'
  }

  #release (leases: Grant[]): void {
    this.#cancelGrace?.()
    this.#leases = undefined
    const neverRan = this.#send === undefined
    const failed = neverRan || this.#hasFailed || this.#reply.statusCode >= 500
    for (const lease of leases) {
      // A dry run must not keep a handler from running.
      if (!lease.decision.claim.dryRun) this.#handler = 'barred'
      lease.release(failed)
    }
  }
}
