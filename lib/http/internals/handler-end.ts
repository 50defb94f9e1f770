// Says when a request's work is over, for which Fastify has no hook: a handler goes on after its client has left,
// and may hand its work to a callback. So the handler is wrapped, and the reply's `send` and `then` are watched.
import type { FastifyReply, FastifyRequest } from 'fastify'
import type { LeaseLimits } from '../../algorithms/concurrency.ts'
import type { Rule } from '../../algorithms/rule.ts'
import { LimiterError } from '../../errors.ts'
import type { Grant } from '../../limiter/grant.ts'
import { ignore, isPromise } from '../../maybe-async.ts'
import { networkClock } from '../../network-clock.ts'
import { after, type Cancel } from '../../timer.ts'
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
 * - `idle`: it has not begun, or has finished.
 * - `running`: it finishes by returning, or by settling its promise.
 * - `awaiting`: its promise waits on the reply, which may never resolve once the client has gone.
 * - `resumed`: the reply woke it before anything of its own was sent, so a callback is still at work.
 * - `callback`: it has handed over to callbacks, and finishes by sending the reply.
 * - `barred`: the slot has been released, so a handler that has not begun must not run.
 */
type HandlerState = 'idle' | 'running' | 'awaiting' | 'resumed' | 'callback' | 'barred'

/**
 * - `unsent`, `sent`: whether `send` has been called for the handler.
 * - `timing out`: Fastify is answering for a `handlerTimeout`.
 * - `timed out`: that response is over, and the handler's own `send` is still to come.
 */
type ReplyState = 'unsent' | 'sent' | 'timing out' | 'timed out'

const leaseMsOf = ({ decision }: Grant) => (decision.claim.rule as Rule & LeaseLimits).leaseMs

/** One request's handler and response, and the leases that return when both are over. */
class Work {
  readonly #reply
  readonly #leases: Grant[] = []
  #handler: HandlerState = 'idle'
  #replyState: ReplyState = 'unsent'
  #responseIsOver = false
  #hasRun = false
  /** The handler threw, rejected or sent an error. */
  #hasFailed = false
  #cancelGrace: Cancel | undefined

  constructor (reply: FastifyReply) {
    this.#reply = reply
    whenResponseEnds(reply, () => {
      this.#responseIsOver = true
      if (this.#replyState === 'timing out') this.#replyState = 'timed out'
      this.#releaseIfOver()
    })
  }

  hold (lease: Grant): void {
    this.#leases.push(lease)
    this.#releaseIfOver()
  }

  run (handler: Handler, request: FastifyRequest): unknown {
    const reply = this.#reply
    if (this.#handler === 'barred') return undefined
    // `reply.callNotFound()` enters a second handler.
    if (this.#handler !== 'idle') return handler(request, reply)

    if (!this.#hasRun) this.#watchReply()
    this.#hasRun = true
    this.#handler = 'running'
    try {
      const result = handler(request, reply)
      // Fastify gets another promise, since some query builders run again for each call of `then`.
      if (result !== reply && isPromise(result)) {
        return Promise.resolve(result).then(payload => this.#resolved(payload), error => this.#threw(error))
      }
      this.#enter(result === undefined || result === reply ? 'callback' : 'idle')
      return result
    } catch (error) {
      this.#threw(error)
    }
  }

  #resolved (payload: unknown): unknown {
    const callbackIsAtWork = this.#handler === 'resumed' && payload === undefined && !this.#hasReplied()
    this.#enter(callbackIsAtWork ? 'callback' : 'idle')
    // A promise that never settles keeps Fastify from replying ahead of the callback.
    return callbackIsAtWork ? new Promise(ignore) : payload
  }

  #threw (error: unknown): never {
    this.#hasFailed = true
    this.#enter('idle')
    throw error
  }

  #watchReply (): void {
    const reply = this.#reply
    const { send, then } = reply

    const watchedSend = (payload?: unknown) => {
      if (payload instanceof Error) this.#hasFailed = true
      // After a timeout's reply, the handler's own is still to come, unless it was sent first.
      if (this.#replyState === 'unsent' && isHandlerTimeout(payload)) this.#replyState = 'timing out'
      else if (this.#replyState !== 'timing out') this.#replyState = 'sent'
      try {
        return send.call(reply, payload)
      } finally {
        this.#releaseIfOver()
      }
    }

    // Before 5.12.9, Fastify also resolves this when the client hangs up, as all versions do after a timeout.
    const watchedThen: typeof then = (fulfilled, rejected) => {
      const isLeftToCallback = this.#replyState === 'unsent' && !reply.sent
      const wake = (state: HandlerState): void => { if (this.#handler === 'awaiting') this.#handler = state }
      if (this.#handler === 'running') this.#handler = 'awaiting'
      then.call(reply, () => {
        wake(isLeftToCallback ? 'resumed' : 'running')
        fulfilled()
      }, error => {
        wake('running')
        rejected?.(error)
      })
      this.#releaseIfOver()
    }

    reply.send = watchedSend
    reply.then = watchedThen
  }

  #enter (state: HandlerState): void {
    this.#handler = state
    this.#releaseIfOver()
  }

  #releaseIfOver (): void {
    if (!this.#responseIsOver || this.#leases.length === 0) return
    if (this.#handler === 'awaiting') {
      // If the reply is going to wake the handler, it does so at once. Otherwise only a callback is left.
      networkClock.setImmediate(() => { if (this.#handler === 'awaiting') this.#enter('callback') })
    } else if (this.#handler === 'callback' && !this.#hasReplied()) {
      // A callback that has seen its client leave may never reply, so it gets the longest `leaseTime` and no more.
      this.#cancelGrace ??= after(Math.max(...this.#leases.map(leaseMsOf)), () => this.#enter('idle'), { unref: true })
    } else if (this.#handler !== 'running' && this.#handler !== 'resumed') {
      this.#release()
    }
  }

  #hasReplied (): boolean {
    // A handler may also write to the raw response.
    return this.#replyState === 'unsent' ? this.#reply.sent || this.#reply.raw.headersSent : this.#replyState === 'sent'
  }

  #release (): void {
    this.#cancelGrace?.()
    const failed = !this.#hasRun || this.#hasFailed || this.#reply.statusCode >= 500
    for (const lease of this.#leases.splice(0)) {
      // A dry run must not keep a handler from running.
      if (!lease.decision.claim.dryRun) this.#handler = 'barred'
      lease.release(failed)
    }
  }
}
