// A pool of workers behind one or more processes, on simulated time. Its clients do not slow down when refused.

/** Mulberry32. */
export function seeded (seed) {
  return () => {
    seed = seed + 0x6d2b79f5 | 0
    let bits = Math.imul(seed ^ seed >>> 15, 1 | seed)
    bits = bits + Math.imul(bits ^ bits >>> 7, 61 | bits) ^ bits
    return ((bits ^ bits >>> 14) >>> 0) / 2 ** 32
  }
}

/** How long a call takes a worker. Each has a mean of 1. */
export const SPREADS = {
  narrow: random => 0.5 + random(),
  exponential: random => -Math.log(1 - random()),
  // One call in ten is twenty times slower than the others.
  mixed: random => (random() < 0.1 ? 20 : 1) * (0.5 + random()) / 2.9
}

class Line {
  #items = []
  #head = 0

  get length () { return this.#items.length - this.#head }

  push (item) { this.#items.push(item) }

  shift () {
    const item = this.#items[this.#head++]
    if (this.#head > 1000 + this.length) [this.#items, this.#head] = [this.#items.slice(this.#head), 0]
    return item
  }
}

/** The calls that workers are busy with, as a heap by their end. */
class Busy {
  #calls = []

  get length () { return this.#calls.length }

  get nextEnd () { return this.#calls.length > 0 ? this.#calls[0].endsAt : Infinity }

  push (call) {
    const calls = this.#calls
    let at = calls.length
    for (; at > 0 && calls[at - 1 >> 1].endsAt > call.endsAt; at = at - 1 >> 1) calls[at] = calls[at - 1 >> 1]
    calls[at] = call
  }

  shift () {
    const calls = this.#calls
    const first = calls[0]
    const last = calls.pop()
    let at = 0
    for (let child = 1; child < calls.length; at = child, child = 2 * at + 1) {
      if (child + 1 < calls.length && calls[child + 1].endsAt < calls[child].endsAt) child++
      if (calls[child].endsAt >= last.endsAt) break
      calls[at] = calls[child]
    }
    if (calls.length > 0) calls[at] = last
    return first
  }
}

/**
 * A phase is `{ seconds, workers, ms, perSecond, spread, failing }`, where `ms` is a call's mean time on a worker and
 * `failing` the part of the calls that fail at once.
 *
 * A process is `{ request (run, refuse), limit }`. It calls `refuse()`, or `run(release)` when the request gets its
 * slot. `release(failed)` gives that back.
 */
export class Pool {
  /** Milliseconds since the start. */
  now = 0
  /** What happened in each second. */
  seconds = []
  #random
  #setClock
  #phase
  #second
  #busy = new Busy()
  #waiting = new Line()
  #failing = []
  #nextArrival = 0

  /** `setClock` is told the time before each event. */
  constructor (seed, setClock = () => {}) {
    this.#setClock = setClock
    this.#random = seeded(seed)
  }

  /** Gives a function that runs one event, and says whether there are more. */
  stepper (phases, processes) {
    const plan = phases.flatMap(phase => Array(phase.seconds).fill(phase))
    const runs = processes.map((_, index) => release => this.#run(index, release))
    const refuse = () => { this.#second.refused++ }
    this.#beginSecond(plan[0], processes)

    return () => {
      if (this.#failing.length > 0) {
        this.#failing.pop()(true)
        return true
      }
      const secondEndsAt = this.seconds.length * 1000
      const next = Math.min(secondEndsAt, this.#nextArrival, this.#busy.nextEnd)
      this.#second.busyMs += Math.min(this.#busy.length, this.#phase.workers) * (next - this.now)
      this.now = next
      this.#setClock(next)
      if (next === secondEndsAt) {
        if (this.seconds.length === plan.length) return false
        this.#beginSecond(plan[this.seconds.length], processes)
      } else if (next === this.#nextArrival) {
        const index = Math.floor(this.#random() * processes.length)
        this.#second.offered++
        this.#planArrival()
        processes[index].request(runs[index], refuse)
      } else {
        this.#finish(this.#busy.shift())
      }
      return true
    }
  }

  #beginSecond (phase, processes) {
    const limit = processes.reduce((sum, { limit }) => sum + limit, 0)
    this.#phase = phase
    this.#second = { phase, limit, offered: 0, refused: 0, busyMs: 0, heldMs: 0, served: processes.map(() => 0) }
    this.seconds.push(this.#second)
    this.#planArrival()
    this.#assignWorkers()
  }

  #planArrival () {
    this.#nextArrival = this.now + SPREADS.exponential(this.#random) * 1000 / this.#phase.perSecond
  }

  #run (process, release) {
    if (this.#phase.failing > 0 && this.#random() < this.#phase.failing) {
      this.#failing.push(release)
      return
    }
    this.#waiting.push({ process, release, startedAt: this.now, endsAt: 0 })
    this.#assignWorkers()
  }

  #finish ({ process, release, startedAt }) {
    this.#second.served[process]++
    this.#second.heldMs += this.now - startedAt
    this.#assignWorkers()
    release(false)
  }

  #assignWorkers () {
    const { workers, ms, spread } = this.#phase
    while (this.#busy.length < workers && this.#waiting.length > 0) {
      const call = this.#waiting.shift()
      call.endsAt = this.now + ms * SPREADS[spread](this.#random)
      this.#busy.push(call)
    }
  }
}

/** A process that is nothing but a controller, and a queue of `queue` requests before it. */
export class BareProcess {
  #controller
  #clock
  #room
  #inUse = 0
  #queue = new Line()

  constructor (controller, clock, queue) {
    this.#controller = controller
    this.#clock = clock
    this.#room = queue
  }

  get limit () { return this.#controller.limit }

  request (run, refuse) {
    if (this.#inUse < this.limit && this.#queue.length === 0) return this.#start(run)
    this.#controller.limited(this.#clock())
    if (this.#queue.length < this.#room) this.#queue.push(run)
    else refuse()
  }

  #start (run) {
    const startedAt = this.#clock()
    this.#inUse++
    this.#controller.started(1, startedAt)
    run(failed => {
      const now = this.#clock()
      this.#inUse--
      this.#controller.finished(1, Math.max(0, now - startedAt), failed, now)
      while (this.#inUse < this.limit && this.#queue.length > 0) this.#start(this.#queue.shift())
      if (this.#queue.length > 0) this.#controller.limited(this.#clock())
    })
  }
}

/** Gives the pool's `seconds`, with a controller from `newController` in each process. */
export function simulate (phases, newController, { seed = 1, processes = 1, queue = 0 } = {}) {
  const pool = new Pool(seed)
  // The time of day differs with the seed, and the processes' clocks are a few milliseconds apart.
  const clockOf = index => () => Math.floor(pool.now) + seed * 7919 + index * 3
  const fleet = Array.from({ length: processes }, (_, index) => new BareProcess(newController(), clockOf(index), queue))
  const step = pool.stepper(phases, fleet)
  while (step());
  return pool.seconds
}
