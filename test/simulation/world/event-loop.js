// An event loop on virtual time, for all the processes of a fleet. Nothing here waits for real time.
import { AsyncLocalStorage } from 'node:async_hooks'
import timers from 'node:timers'

/** Within one instant, tasks run in the order of Node's own phases. */
export const [TIMERS, IO, IMMEDIATES] = [0, 1, 2]

/** Far above what any scenario needs, and reached by a spinning loop in a fraction of a second. */
const MAX_STEPS_PER_INSTANT = 200_000

const realSetImmediate = timers.setImmediate
const promisesSettled = () => new Promise(resolve => realSetImmediate(resolve))
const runsBefore = (one, other) => one.at < other.at || (one.at === other.at && one.phase <= other.phase)

/** Holds `{ host, request }`: the simulated process whose code is running, and the request that it serves. */
export const context = new AsyncLocalStorage()

export class EventLoop {
  now = 0
  /** The next to run is the last. */
  #tasks = []
  #steps = 0
  #heldFor = new Set()
  #onRunaway

  /** `onRunaway` must not return, since lib might catch an error and spin on. */
  constructor (onRunaway) {
    this.#onRunaway = onRunaway
  }

  /** The task belongs to the process that adds it: it waits while that is frozen, and never runs once that is dead. */
  add (delayMs, phase, run, owner = context.getStore()) {
    return this.#insert({ at: this.now + delayMs, phase, run, owner })
  }

  cancel (task) {
    const index = this.#tasks.lastIndexOf(task)
    if (index >= 0) this.#tasks.splice(index, 1)
  }

  sleep (delayMs) {
    return new Promise(resolve => this.add(delayMs, IO, resolve))
  }

  timersOf (host) {
    return this.#tasks.filter(task => task.phase === TIMERS && task.owner?.host === host)
  }

  /** Stops virtual time until some real work is done, so that its speed cannot change the run. */
  holdFor (promise) {
    this.#heldFor.add(promise)
    return promise.finally(() => this.#heldFor.delete(promise))
  }

  /** Counts a task or a reading of a clock. A loop that spins does one or the other while no time passes. */
  countStep () {
    if (++this.#steps > MAX_STEPS_PER_INSTANT) this.#onRunaway()
  }

  /** Runs tasks until `promise` settles. */
  async runUntil (promise) {
    const state = { isOver: false }
    const over = promise.finally(() => { state.isOver = true })
    for (await this.#settle(); !state.isOver; await this.#settle()) {
      if (this.#tasks.length === 0) throw new Error('nothing is left to run, and a promise is still pending')
      this.#run(this.#tasks.pop())
    }
    return over
  }

  #run (task) {
    const host = task.owner?.host
    if (host?.isDead) return
    if (task.at > this.now) this.#steps = 0
    this.now = task.at
    if (host?.frozenUntil > this.now) return this.#insert(Object.assign(task, { at: host.frozenUntil }))
    this.countStep()
    context.run(task.owner, task.run)
  }

  async #settle () {
    await promisesSettled()
    while (this.#heldFor.size > 0) await Promise.allSettled(this.#heldFor).then(promisesSettled)
  }

  #insert (task) {
    let index = this.#tasks.length
    while (index > 0 && runsBefore(this.#tasks[index - 1], task)) index--
    this.#tasks.splice(index, 0, task)
    return task
  }
}
