// The network between one process and one node of the store. Messages keep their order, as on a TCP connection.
import { EventEmitter } from 'node:events'
import { IO } from './event-loop.js'

/** Emits 'up' in its process when it has reconnected, and 'served' at the store for each call. */
export class Link extends EventEmitter {
  isUp = true
  lastCallAt = 0
  #world
  #host
  #unanswered = new Set()
  /** Counts the connections, so that a message of a lost one can be told. */
  #connection = 0
  #requests
  #replies
  /** What has arrived, and waits for the process to read it. */
  #inbox = []
  #failsUntil = 0
  #downUntil = 0
  #lockedUntil = 0
  /** For each lost connection whose calls are still on their way, when they arrive. */
  #stragglers = new Map()

  constructor (world, host) {
    super().setMaxListeners(0)
    this.#world = world
    this.#host = host
    this.#requests = new Lane(world.loop, host.latencyMs, () => world.reached('stalled call'))
    this.#replies = new Lane(world.loop, host.latencyMs, () => world.reached('late reply'))
  }

  /** Runs `serve` at the store, and gives its result. With `resends`, a lost connection may make it run twice. */
  call (serve, { resends = false } = {}) {
    return new Promise((resolve, reject) => {
      const call = { serve, resends, resolve, reject, runs: 0 }
      this.lastCallAt = this.#world.loop.now
      this.#unanswered.add(call)
      if (this.isUp) this.#send(call)
      else if (!resends) this.#world.loop.add(1, IO, () => this.#fail(call))
    })
  }

  /** Carries a message from the store, unless the connection is lost first. */
  deliver (receive) {
    const connection = this.#connection
    const arrive = () => this.#inHost(() => connection === this.#connection && receive())
    if (this.isUp) this.#replies.carry(arrive)
  }

  stall (until) { this.#requests.hold(until) }
  holdReplies (until) { this.#replies.hold(until) }
  answerWithErrors (until) { this.#failsUntil = Math.max(this.#failsUntil, until) }
  slowDown (until, gapMs) { this.#requests.space(until, gapMs) }
  lock (until) { this.#lockedUntil = Math.max(this.#lockedUntil, until) }

  /** A call that waits for a lock is passed by those that need none. */
  async lockReleased () {
    const { loop, reached } = this.#world
    while (loop.now < this.#lockedUntil) {
      reached('wait for a lock')
      await loop.sleep(this.#lockedUntil - loop.now)
    }
  }

  /** The calls on their way are lost, unless `stragglersAt` says when they still arrive. */
  disconnect (until, stragglersAt) {
    const { loop } = this.#world
    if (stragglersAt !== undefined) this.#stragglers.set(this.#connection, stragglersAt)
    this.#downUntil = Math.max(this.#downUntil, until)
    const connection = ++this.#connection
    this.#inHost(() => {
      this.isUp = false
      for (const call of this.#unanswered) if (!call.resends) this.#fail(call)
      loop.add(Math.max(0, this.#downUntil - loop.now), IO, () => connection === this.#connection && this.#reconnect())
    })
  }

  #reconnect () {
    this.isUp = true
    for (const call of this.#unanswered) if (call.resends) this.#send(call)
    this.emit('up')
  }

  #send (call) {
    const { loop, reached } = this.#world
    const connection = this.#connection
    this.#requests.carry(async () => {
      if (connection !== this.#connection) {
        if (!this.#stragglers.has(connection)) return
        await loop.sleep(Math.max(0, this.#stragglers.get(connection) - loop.now))
        reached('straggler')
      }
      if (++call.runs > 1) reached('repeated call')
      const result = loop.now < this.#failsUntil ? this.#refuse() : call.serve()
      await Promise.allSettled([result])
      if (connection === this.#connection) this.deliver(() => this.#unanswered.delete(call) && call.resolve(result))
      this.emit('served')
    })
  }

  async #refuse () {
    this.#world.reached('error reply')
    throw new Error('LOADING Redis is loading the dataset in memory')
  }

  #fail (call) {
    if (call.runs > 0) this.#world.reached('lost reply')
    this.#unanswered.delete(call)
    call.reject(new Error('Connection is closed.'))
  }

  #inHost (run) {
    this.#inbox.push(run)
    this.#world.loop.add(0, IO, () => this.#inbox.shift()(), { host: this.#host })
  }
}

/** Resolves when the store has served so many calls on these links. The last one's reply is then on its way. */
export const served = (links, calls) => new Promise(resolve => {
  for (const link of links) link.on('served', () => --calls === 0 && resolve())
})

/** One direction of a link. What is on its way belongs to no process, so it arrives though the sender has died. */
class Lane {
  #loop
  #latencyMs
  #onHeld
  #messages = []
  #heldUntil = 0
  #spacing = { until: 0, gapMs: 0 }

  constructor (loop, latencyMs, onHeld) {
    this.#loop = loop
    this.#latencyMs = latencyMs
    this.#onHeld = onHeld
  }

  carry (arrive) {
    this.#messages.push(arrive)
    this.#loop.add(this.#latencyMs, IO, this.#handOver, null)
  }

  hold (until) {
    this.#heldUntil = Math.max(this.#heldUntil, until)
  }

  /** Until then, messages arrive `gapMs` apart at least. */
  space (until, gapMs) {
    this.#spacing = { until: Math.max(this.#spacing.until, until), gapMs }
  }

  #handOver = () => {
    const { now } = this.#loop
    if (now < this.#heldUntil) {
      this.#onHeld()
      return this.#loop.add(this.#heldUntil - now, IO, this.#handOver, null)
    }
    this.hold(Math.min(this.#spacing.until, now + this.#spacing.gapMs))
    this.#messages.shift()()
  }
}
