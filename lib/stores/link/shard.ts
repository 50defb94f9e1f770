import { ignore } from '../../maybe-async.ts'
import { networkClock, sleep } from '../../network-clock.ts'
import { after } from '../../timer.ts'
import { FIRST_ANSWER_MS } from '../shared-store.ts'
import { isMisconfigured, NotSentError, safeError, SilenceError } from '../store-errors.ts'
import type { Call } from '../store.ts'

/** However busy the store is, no call waits longer than this many timeouts. */
export const MAX_TIMEOUTS = 10
export const RETRY_MS = 250
const LONGEST_TICK_MS = 25
const LAST_PROBES_INTERVAL_MS = 20

/** A call that waits for a shard's answer. */
export abstract class PendingCall implements Call {
  abandoned = false
  waitingFor?: string
  /** By the shard's own clock. */
  startedAt = 0
  readonly shard: Shard
  /** A probe with this key reaches the same shard. */
  readonly key: string | undefined
  /** Every batch that it may be sent in has a higher number. */
  readonly floor: number

  constructor (shard: Shard, key: string | undefined, floor: number) {
    this.shard = shard
    this.key = key
    this.floor = floor
  }

  restartTimeout (): void {
    this.shard.heard()
  }

  /** No answer of the store counts after this. */
  abstract fail (error: Error): void
}

export interface ShardHost {
  readonly timeoutMs: number
  probe (key: string | undefined, call: Call): Promise<unknown>
  down (error: Error, shard: Shard): void
  up (shard: Shard): void
}

/**
 * A part of a store that can fail alone, such as a Cluster's master: its calls in flight, how long it has been silent,
 * and whether it is down. Its clock runs only while this process listens, so a stall of our own is no silence.
 */
export class Shard {
  readonly name: string
  /** While it is down: what calls fail with, in place of being sent. */
  outage: NotSentError | undefined
  readonly #host: ShardHost
  /** The oldest first. */
  readonly #calls = new Set<PendingCall>()
  readonly #tickMs: number
  #patienceMs: number
  #timer: NodeJS.Timeout | undefined
  #tickedAt = 0
  #listenedMs = 0
  #heardAt = 0
  /** The probe that tells a busy store from a silent one. */
  #nudge: { abandoned: boolean } | undefined
  #cause: Error | undefined
  #check: Promise<void> | undefined
  #failedKey: string | undefined
  #cancelCheck: () => void = ignore
  #isClosed = false

  constructor (name: string, host: ShardHost) {
    this.name = name
    this.#host = host
    this.#tickMs = Math.max(1, Math.min(LONGEST_TICK_MS, host.timeoutMs / 10))
    this.#patienceMs = Math.max(host.timeoutMs, FIRST_ANSWER_MS)
  }

  get oldest (): PendingCall | undefined {
    return this.#calls.values().next().value
  }

  add (call: PendingCall): void {
    if (this.#timer === undefined) this.#tickLater()
    call.startedAt = this.#now()
    if (this.#calls.size === 0) this.#heardAt = call.startedAt
    this.#calls.add(call)
  }

  heard (): void {
    this.#heardAt = this.#now()
  }

  /** Gives whether the answer counts. */
  answered (call: PendingCall): boolean {
    this.heard()
    this.#patienceMs = this.#host.timeoutMs
    return this.#calls.delete(call)
  }

  /** Times a call that decides nothing, and so can fail alone. */
  timed<Result> (key: string | undefined, floor: number, send: (call: Call) => PromiseLike<Result>): Promise<Result> {
    return new Promise((resolve, reject) => {
      const call = new SideCall(this, key, floor, reject)
      this.add(call)
      send(call).then(result => this.answered(call) && resolve(result), cause => {
        if (!this.#calls.delete(call)) return
        reject(safeError(cause))
        this.#suspect(safeError(cause), key)
      })
    })
  }

  /** Fails all calls in flight together, so that no answer of the store can race with a decision of the replica. */
  fail (error: Error, key: string | undefined): void {
    const calls = [...this.#calls]
    this.#calls.clear()
    this.#patienceMs = this.#host.timeoutMs
    if (this.#nudge !== undefined) this.#nudge.abandoned = true
    this.#nudge = undefined
    for (const call of calls) call.abandoned = true
    for (const call of calls) call.fail(error)
    this.#suspect(error, key)
  }

  /** For a close that has something to send: probes until the shard is up, for one timeout or two seconds at most. */
  async probeBeforeClose (): Promise<void> {
    const giveUpAt = networkClock.now() + Math.min(this.#host.timeoutMs, FIRST_ANSWER_MS)
    await this.#check
    while (this.outage !== undefined && networkClock.now() < giveUpAt) {
      await this.#probe()
      if (this.outage !== undefined) await sleep(LAST_PROBES_INTERVAL_MS)
    }
  }

  close (): void {
    this.#isClosed = true
    this.#cancelCheck()
    if (this.#calls.size > 0) return
    networkClock.clearTimeout(this.#timer)
    this.#timer = undefined
  }

  /** One failed call is no outage: the shard is down if it is silent or unreachable, or if a probe fails too. */
  #suspect (error: Error, key: string | undefined): void {
    if (this.#isClosed || this.outage !== undefined) return
    this.#failedKey = key
    if (error instanceof SilenceError || error instanceof NotSentError) this.#goDown(error)
    else this.#probe()
  }

  #probe (): Promise<void> {
    const key = this.#failedKey
    this.#cancelCheck()
    return (this.#check ??= this.timed(key, 0, call => this.#host.probe(key, call)).then(() => undefined, (error: Error) => error)
      .then(error => {
        this.#check = undefined
        if (this.#isClosed) return
        if (error !== undefined) return this.#goDown(error)
        if (this.outage === undefined) return
        this.outage = this.#cause = undefined
        this.#cancelCheck()
        this.#host.up(this)
      }))
  }

  #goDown (cause: Error): void {
    const isNews = this.#cause === undefined || isMisconfigured(cause) !== isMisconfigured(this.#cause)
    this.#cause = cause
    this.outage = new NotSentError(cause.message)
    this.#cancelCheck()
    this.#cancelCheck = after(RETRY_MS, () => this.#probe(), { unref: true })
    // From now on the replica decides, so nothing may stay in flight.
    if (this.#calls.size > 0 && isNews) this.fail(cause, this.#failedKey)
    if (isNews) this.#host.down(cause, this)
  }

  /** A turn of the event loop counts for two ticks at most, however long it takes. */
  #now (): number {
    return this.#listenedMs + Math.min(networkClock.now() - this.#tickedAt, 2 * this.#tickMs)
  }

  /** Node runs timers before I/O, so a tick straight from the timer would miss replies that have arrived. */
  #tickLater (delayMs = this.#tickMs): void {
    this.#tickedAt = networkClock.now()
    this.#timer = networkClock.setTimeout(() => networkClock.setImmediate(this.#tick), delayMs)
  }

  readonly #tick = (): void => {
    const { oldest } = this
    const { timeoutMs } = this.#host
    const now = this.#listenedMs = this.#now()
    this.#timer = undefined
    if (oldest === undefined) return
    const silentMs = now - this.#heardAt
    const longestMs = Math.max(this.#patienceMs, MAX_TIMEOUTS * timeoutMs)
    const leftMs = Math.min(this.#patienceMs - silentMs, oldest.startedAt + longestMs - now)
    if (leftMs > 0) {
      this.#tickLater(Math.min(this.#tickMs, Math.ceil(leftMs)))
      if (silentMs >= timeoutMs / 2 && this.outage === undefined) this.#nudgeAt(oldest.key)
      return
    }
    const waitingFor = [...this.#calls].find(call => call.waitingFor)?.waitingFor
    const cause = waitingFor === undefined ? '' : `, while waiting for ${waitingFor}`
    const isSilent = silentMs >= this.#patienceMs
    this.fail(new (isSilent ? SilenceError : Error)(`no answer within ${isSilent ? timeoutMs : longestMs} ms${cause}`), oldest.key)
  }

  #nudgeAt (key: string | undefined): void {
    if (this.#nudge !== undefined) return
    const nudge = this.#nudge = { abandoned: false }
    this.#host.probe(key, nudge).then(() => nudge.abandoned || this.heard(), ignore).then(() => {
      if (this.#nudge === nudge) this.#nudge = undefined
    })
  }
}

class SideCall extends PendingCall {
  readonly fail: (error: Error) => void

  constructor (shard: Shard, key: string | undefined, floor: number, fail: (error: Error) => void) {
    super(shard, key, floor)
    this.fail = fail
  }
}
