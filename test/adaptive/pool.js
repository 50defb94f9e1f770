// A pool of workers behind one or more processes, on simulated time.
import { Learner } from '#lib/limiter/adaptive/learner.js'

/** Mulberry32, which never gives 0. */
export function seeded (seed) {
  return () => {
    seed = seed + 0x6d2b79f5 | 0
    let bits = Math.imul(seed ^ seed >>> 15, 1 | seed)
    bits = bits + Math.imul(bits ^ bits >>> 7, 61 | bits) ^ bits
    return (((bits ^ bits >>> 14) >>> 0) + 0.5) / 2 ** 32
  }
}

/** How long a call takes a worker. Each has a mean of 1. A call of 0 is a cache hit, which needs no worker. */
export const SPREADS = {
  narrow: random => 0.5 + random(),
  exponential: random => -Math.log(random()),
  logNormal: random => Math.exp(Math.sqrt(-2 * Math.log(random())) * Math.cos(2 * Math.PI * random()) - 0.5),
  // One call in ten is twenty times slower than the others.
  mixed: random => (random() < 0.1 ? 20 : 1) * (0.5 + random()) / 2.9,
  cached: random => random() < 0.5 ? 0 : 1 + 2 * random()
}

/** What is to happen, as a heap by its time. */
class Events {
  #heap = []

  push (event) {
    const heap = this.#heap
    let index = heap.length
    for (; index > 0 && heap[index - 1 >> 1].at > event.at; index = index - 1 >> 1) heap[index] = heap[index - 1 >> 1]
    heap[index] = event
  }

  shift () {
    const heap = this.#heap
    const first = heap[0]
    const last = heap.pop()
    let index = 0
    for (let child = 1; child < heap.length; index = child, child = 2 * index + 1) {
      if (child + 1 < heap.length && heap[child + 1].at < heap[child].at) child++
      if (heap[child].at >= last.at) break
      heap[index] = heap[child]
    }
    if (heap.length > 0) heap[index] = last
    return first
  }
}

/**
 * Plays phases against processes. A process is `{ request (run, refuse), limit }`. It calls `refuse()`, or
 * `run(release)` when the request gets its slot. `release(failed)` gives that back.
 *
 * A phase has `seconds`, `workers`, a call's mean `ms` on a worker, its `spread` (a name or a function), and any of these:
 * - `perSecond`: requests that arrive at random, or evenly if `isPaced`. They do not slow down when refused.
 * - `clients`: each asks again when it has its answer.
 * - `reports`: `{ count, ms, everyMs }`, bursts of slow calls.
 * - `streams`: the part of the calls that hold a slot for 30 s, and no worker.
 * - `failing`: the part of the calls that fail at once.
 * - `refusesInMs`: a call that finds no free worker fails after this time.
 * - `timeoutMs`: a call fails after this time, though its work is still done.
 * - `contention`: each call that waits slows the workers by this much, divided by their number.
 */
export class Pool {
  /** Milliseconds since the start. */
  now = 0
  /** What happened in each second. */
  seconds = []
  #plan
  #random
  #events = new Events()
  #processes
  #phase
  #second
  #busy = 0
  #waiting = []

  constructor (phases, seed = 1) {
    this.#plan = phases.flatMap(phase => Array(phase.seconds).fill(phase))
    this.#random = seeded(seed)
  }

  start (processes) {
    this.#processes = processes
    this.#beginSecond()
  }

  /** Runs one event, and says whether there are more. `setClock` is first told its time. */
  step (setClock) {
    const { at, run } = this.#events.shift()
    if (at >= 1000 * this.#plan.length) return false
    this.#second.busyMs += Math.min(this.#busy, this.#phase.workers) * (at - this.now)
    this.now = at
    setClock?.(at)
    run()
    return true
  }

  #after (ms, run) {
    this.#events.push({ at: this.now + ms, run })
  }

  #beginSecond () {
    const phase = this.#plan[this.seconds.length]
    const limit = this.#processes.reduce((sum, { limit }) => sum + limit, 0)
    const served = this.#processes.map(() => 0)
    this.seconds.push(this.#second = { phase, limit, served, offered: 0, refused: 0, delayed: 0, failed: 0, busyMs: 0, heldMs: 0 })
    this.#after(1000, () => this.#beginSecond())
    if (phase !== this.#phase) this.#beginPhase(phase)
  }

  #beginPhase (phase) {
    this.#phase = phase
    const { perSecond, isPaced, clients = 0, reports } = phase
    const repeat = (gapMs, run) => this.#after(gapMs(), () => {
      if (this.#phase !== phase) return
      run()
      repeat(gapMs, run)
    })
    const ask = client => this.#phase === phase && this.#request({ process: client % this.#processes.length, next: () => ask(client) })

    this.#assignWorkers()
    if (perSecond) repeat(() => (isPaced ? 1 : SPREADS.exponential(this.#random)) * 1000 / perSecond, () => this.#request({}))
    if (reports) repeat(() => reports.everyMs, () => { for (let count = 0; count < reports.count; count++) this.#request({ ms: reports.ms }) })
    for (let client = 0; client < clients; client++) ask(client)
  }

  #request ({ process = Math.floor(this.#random() * this.#processes.length), ms, next }) {
    const [askedAt, second, phase] = [this.now, this.#second, this.#phase]
    ms ??= phase.ms * (SPREADS[phase.spread] ?? phase.spread)(this.#random)
    second.offered++
    this.#processes[process].request(release => {
      const startedAt = this.now
      if (startedAt - askedAt > phase.ms) second.delayed++
      this.#call(ms, failed => {
        if (failed) this.#second.failed++
        else this.#second.served[process]++
        if (!failed) this.#second.heldMs += this.now - startedAt
        release(failed)
        next?.()
      })
    }, () => {
      second.refused++
      if (next) this.#after(phase.ms, next)
    })
  }

  #call (ms, end) {
    const { workers, streams = 0, failing = 0, refusesInMs, timeoutMs } = this.#phase
    const lot = this.#random()
    if (lot < failing) return this.#after(0.5, () => end(true))
    if (lot < failing + streams) return this.#after(30_000, () => end(false))
    if (ms === 0) return this.#after(1, () => end(false))
    if (refusesInMs && this.#busy >= workers) return this.#after(refusesInMs, () => end(true))
    const job = { ms, end }
    if (timeoutMs) this.#after(timeoutMs, () => this.#end(job, true))
    this.#waiting.push(job)
    this.#assignWorkers()
  }

  #end (job, failed) {
    const { end } = job
    job.end = undefined
    end?.(failed)
  }

  #assignWorkers () {
    const { workers, contention = 0 } = this.#phase
    while (this.#busy < workers && this.#waiting.length > 0) {
      const job = this.#waiting.shift()
      // A pool drops a caller that has given up waiting.
      if (job.end === undefined) continue
      this.#busy++
      this.#after(job.ms * (1 + contention * this.#waiting.length / workers), () => {
        this.#busy--
        this.#assignWorkers()
        this.#end(job, false)
      })
    }
  }
}

/** A process that is nothing but a limit, and a queue of `queue` requests before it. Its limit is `adaptive`, or `max`. */
export class BareProcess {
  #learner
  #clock
  #max
  #room
  #inUse = 0
  #queue = []

  constructor (clock, { max = () => 200, adaptive = true, queue = 0 } = {}) {
    this.#learner = adaptive ? new Learner(1, max(), () => {}) : undefined
    this.#clock = clock
    this.#max = max
    this.#room = queue
  }

  get limit () {
    return this.#learner?.limitAt(this.#clock(), this.#max()) ?? this.#max()
  }

  request (run, refuse) {
    this.#serveQueue()
    if (this.#inUse < this.limit) return this.#start(run)
    this.#learner?.limited()
    if (this.#queue.length < this.#room) this.#queue.push(run)
    else refuse()
  }

  #serveQueue () {
    while (this.#queue.length > 0 && this.#inUse < this.limit) this.#start(this.#queue.shift())
    if (this.#queue.length > 0) this.#learner?.limited()
  }

  #start (run) {
    const call = this.#learner?.started(1, this.#clock())
    this.#inUse++
    run(failed => {
      this.#inUse--
      this.#learner?.finished(call, failed, this.#clock())
      this.#serveQueue()
    })
  }
}

/** Gives the pool's `seconds`. `max` is a function of the phase. */
export function simulate (phases, { seed = 1, processes = 1, max = () => 200, ...policy } = {}) {
  const pool = new Pool(phases, seed)
  // The time of day differs with the seed, and the processes' clocks are a few milliseconds apart.
  const clockOf = index => () => Math.floor(pool.now) + seed * 7919 + index * 3
  const maxNow = () => max(pool.seconds.at(-1)?.phase ?? phases[0])
  pool.start(Array.from({ length: processes }, (_, index) => new BareProcess(clockOf(index), { ...policy, max: maxNow })))
  while (pool.step());
  return pool.seconds
}

const sum = (items, valueOf) => items.reduce((total, item) => total + valueOf(item), 0)

/**
 * `use` is the part of the workers' time that was used, and `slowdown` how much longer than without load slots were
 * held. `heldUp` is the part of the requests that were refused, or waited for longer than a call takes.
 */
export function figuresOf (seconds) {
  const total = field => sum(seconds, second => second[field])
  const shares = seconds[0].served.map((_, process) => sum(seconds, ({ served }) => served[process]))
  const served = sum(shares, count => count)
  return {
    served,
    use: sum(seconds, ({ busyMs, phase }) => busyMs / phase.workers) / (1000 * seconds.length),
    slowdown: sum(seconds, ({ heldMs, phase }) => heldMs / phase.ms) / served,
    heldUp: (total('refused') + total('delayed')) / total('offered'),
    failed: total('failed') / (total('failed') + served),
    leastShare: Math.min(...shares) / served
  }
}
