import { setImmediate } from 'node:timers'
import type { FastifyReply, FastifyRequest } from 'fastify'
import { after } from '../timer.ts'
import { ignore, isPromise } from '../maybe-async.ts'
import { isHandlerTimeout } from './handler-timeout.ts'
import { wrapHandler, type Handler } from './handler-wrapper.ts'
import { whenResponseEnds } from './response-end.ts'

const HOLDER = Symbol('fastify-limiter.slots')

type HoldingRequest = FastifyRequest & { [HOLDER]?: SlotHolder }

export interface Slot {
  readonly release: () => void
  readonly leaseMs: number
  /** False for a dry run, which must not keep a handler from running. */
  readonly enforced: boolean
}

/** Releases the slot once the handler has finished, and the response is over or the client gone. */
export function holdSlot (request: HoldingRequest, reply: FastifyReply, slot: Slot): void {
  wrapHandler(request, runHandler)
  request[HOLDER] ??= new SlotHolder(reply)
  request[HOLDER].hold(slot)
}

function runHandler (handler: Handler, request: HoldingRequest, reply: FastifyReply): unknown {
  const holder = request[HOLDER]
  return holder === undefined ? handler(request, reply) : holder.run(handler, request)
}

/**
 * - `idle`: the handler has not begun, or has finished.
 * - `running`: it finishes by returning, or by settling its promise.
 * - `replying`: it has handed over to callbacks, and finishes by sending the reply.
 */
type Phase = 'idle' | 'running' | 'replying'

class SlotHolder {
  readonly #reply: FastifyReply
  readonly #slots: Slot[] = []
  #phase: Phase = 'idle'
  #responseOver = false
  #sendCalled = false
  #timedOut = false
  /** The handler's promise waits on the reply, which never resolves once the client has gone. */
  #parked = false
  /** It began to wait on the reply before anything was sent, so a callback is to send it. */
  #delegated = false
  #forfeited = false
  #cancelGrace: () => void = ignore

  constructor (reply: FastifyReply) {
    this.#reply = reply
    whenResponseEnds(reply, () => {
      this.#responseOver = true
      // That reply was Fastify's. The handler's own is still to come.
      if (this.#timedOut) this.#sendCalled = false
      this.#check()
    })
  }

  hold (slot: Slot): void {
    this.#slots.push(slot)
    this.#check()
  }

  run (handler: Handler, request: FastifyRequest): unknown {
    // The client left during an earlier hook, and the slot is another request's by now.
    if (this.#forfeited) return undefined
    // `reply.callNotFound()` enters a second handler.
    if (this.#phase !== 'idle') return handler(request, this.#reply)

    this.#watchReply()
    this.#phase = 'running'
    let next: Phase = 'idle'
    try {
      const result = handler(request, this.#reply)
      if (result === undefined || result === this.#reply) {
        next = 'replying'
      } else if (isPromise(result)) {
        next = 'running'
        // One promise for us and Fastify, since some query builders run again for each `then`.
        const promise = Promise.resolve(result)
        promise.then(() => this.#enter(this.#delegated && this.#timedOut ? 'replying' : 'idle'), () => this.#enter('idle'))
        return promise
      }
      return result
    } finally {
      this.#enter(next)
    }
  }

  #watchReply (): void {
    const reply = this.#reply
    const { send, then } = reply
    Object.assign(reply, {
      send: (payload: unknown) => {
        // A timeout that comes after the handler's own reply leaves no other to wait for.
        this.#timedOut ||= !this.#sendCalled && isHandlerTimeout(payload)
        this.#sendCalled = true
        try {
          return send.call(reply, payload)
        } finally {
          this.#check()
        }
      },
      then: (fulfilled: () => void, rejected?: (error: Error) => void) => {
        this.#parked = true
        this.#delegated ||= !this.#sendCalled && !reply.sent
        then.call(reply, () => {
          this.#parked = false
          fulfilled()
        }, error => {
          this.#parked = false
          rejected?.(error)
        })
        this.#check()
      }
    })
  }

  #enter (phase: Phase): void {
    this.#phase = phase
    this.#check()
  }

  #check (): void {
    if (!this.#responseOver || this.#slots.length === 0) return
    if (this.#phase === 'running') {
      // If the reply is going to wake the handler, it does so within this turn.
      if (this.#parked) setImmediate(() => { if (this.#parked && this.#phase === 'running') this.#enter('replying') })
    } else if (this.#phase === 'idle' || this.#hasReplied()) {
      this.#release()
    } else if (this.#cancelGrace === ignore) {
      // A callback that has seen its client leave may never reply.
      this.#cancelGrace = after(Math.max(...this.#slots.map(({ leaseMs }) => leaseMs)), () => this.#release(), { unref: true })
    }
  }

  #hasReplied (): boolean {
    return this.#sendCalled || (!this.#timedOut && (this.#reply.sent || this.#reply.raw.headersSent))
  }

  #release (): void {
    this.#cancelGrace()
    for (const { release, enforced } of this.#slots.splice(0)) {
      this.#forfeited ||= enforced
      release()
    }
  }
}
