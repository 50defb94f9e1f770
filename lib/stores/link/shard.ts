import { ignore } from '../../maybe-async.ts'
import { networkClock, sleep } from '../../network-clock.ts'
import { clamp } from '../../numbers.ts'
import { after } from '../../timer.ts'
import { keyName, type Claim } from '../claim.ts'
import { FIRST_ANSWER_MS, MAX_TIMEOUTS, type RemoteStore } from '../shared-store.ts'
import { isMisconfigured, OutageError, OverdueError, safeError } from '../store-errors.ts'
import type { Call } from '../store.ts'

export const RETRY_MS = 250
const LONGEST_TICK_MS = 25
const LAST_PROBES_INTERVAL_MS = 20

/** A call that waits for a shard's answer. */
export interface PendingCall extends Call {
  abandoned: boolean
  /** By the shard's own clock. */
  startedAt: number
  /** It has failed, and is about to be ended. */
  error?: Error | undefined
  /** A probe with this key reaches the same shard. */
  readonly key: string | undefined
  /** None for a probe, whose failure begins no outage. */
  readonly claims?: readonly Claim[] | undefined
  /** For an operation: every batch that it may be sent in has a higher number. */
  readonly floor?: number
  /** No answer of the store counts after this. */
  fail (error: Error): void
}

interface ShardHost {
  readonly timeoutMs: number
  readonly remote: RemoteStore
  probe (key: string | undefined, call: Call): Promise<unknown>
  down (error: Error, shard: Shard): void
  up (shard: Shard): void
}

/**
 * A part of a store that can fail alone, such as a Cluster's master: its calls in flight, how long it has been silent,
 * and whether it is down. Its clock runs only while this process listens, so a stall of our own is no silence.
 */
export class Shard {
  readonly name
  /** While it is down: what calls fail with, in place of being sent. */
  outage: OutageError | undefined
  readonly #host
  /** The oldest first. */
  #calls = new Set<PendingCall>()
  /** Of the calls that have failed in this turn of the event loop, by the names of their keys. */
  readonly #errors = new Map<string, Error>()
  readonly #tickMs
  #patienceMs
  #timer: NodeJS.Timeout | undefined
  #tickedAt = 0
  #listenedMs = 0
  #heardAt = 0
  #nudgedAt = -Infinity
  /** How long the last answer took, where a probe can overtake a call. */
  #tookMs = 0
  #ending: NodeJS.Immediate | undefined
  #failedKey: string | undefined
  #check: Promise<void> | undefined
  #cancelCheck = ignore
  #isClosed = false

  constructor (name: string, host: ShardHost) {
    this.name = name
    this.#host = host
    this.#tickMs = clamp(host.timeoutMs / 10, 1, LONGEST_TICK_MS)
    this.#patienceMs = Math.max(host.timeoutMs, FIRST_ANSWER_MS)
  }

  /** Only batches with a higher number can be unanswered. */
  get floor (): number | undefined {
    for (const { floor } of this.#calls) if (floor !== undefined) return floor
  }

  add (call: PendingCall): void {
    if (this.#timer === undefined) this.#tickLater(this.#tickMs)
    call.startedAt = this.#now()
    if (this.#calls.size === 0) {
      this.#heardAt = call.startedAt
      // This clock stands still between calls, so the last probe may be much older than it seems.
      this.#nudgedAt = -Infinity
    }
    this.#calls.add(call)
  }

  readonly heard = (): void => {
    this.#heardAt = this.#now()
  }

  /** Gives whether the answer counts. */
  answered (call: PendingCall): boolean {
    this.heard()
    if (!this.#host.remote.answersInOrder) this.#tookMs = this.#heardAt - call.startedAt
    this.#patienceMs = this.#host.timeoutMs
    // A probe may have been sent on its behalf.
    call.abandoned = true
    return !(this.#ending && this.#hasFailed(call)) && this.#calls.delete(call)
  }

  /** One failed call is no outage: the shard is down if it is silent or unreachable, or if a probe fails too. */
  failed (call: PendingCall, error: Error): void {
    if (!this.#calls.has(call)) return
    this.#hasFailed(call, error)
    // Once for each turn of the event loop, since errors come by the thousand.
    this.#ending ??= networkClock.setImmediate(this.#endFailed)
    if (call.claims === undefined || this.#isClosed) return
    this.#failedKey = call.key
    if (error instanceof OutageError) this.#goDown(error)
    else this.#probe()
  }

  /** Times a call that decides no key. Without `claims`, it is a probe. */
  timed<Result> (send: (call: Call) => Promise<Result>, key?: string, claims?: []): Promise<Result> {
    return new Promise((resolve, reject) => {
      const call = { abandoned: false, startedAt: 0, key, claims, fail: reject, restartTimeout: this.heard }
      this.add(call)
      send(call).then(result => this.answered(call) && resolve(result), error => {
        this.failed(call, safeError(error))
        this.#end([call])
      })
    })
  }

  /** For a close that has something to send: probes until the shard is up, for one timeout or two seconds at most. */
  async probeBeforeClose (): Promise<void> {
    const giveUpAt = networkClock.now() + Math.min(this.#host.timeoutMs, FIRST_ANSWER_MS)
    await this.#check
    while (this.outage !== undefined && networkClock.now() < giveUpAt) {
      await Promise.all([this.#probe(), sleep(LAST_PROBES_INTERVAL_MS)])
    }
  }

  close (): void {
    this.#isClosed = true
    this.#cancelCheck()
    if (this.#calls.size > 0) return
    networkClock.clearTimeout(this.#timer)
    this.#timer = undefined
  }

  /**
   * All calls on a key fail together, so that no answer of the store can race with a decision of the replica, or teach
   * it a charge that it then makes again. So this passes a call's error to its keys, and theirs to the call.
   */
  #hasFailed (call: PendingCall, error?: Error): boolean {
    const names = (this.#calls.has(call) && call.claims?.map(keyName)) || []
    call.error ??= error ?? names.map(name => this.#errors.get(name)).find(Boolean)
    if (call.error) for (const name of names) this.#errors.set(name, call.error)
    return !!call.error
  }

  readonly #endFailed = (): void => {
    const known = this.#errors.size
    const failed = [...this.#calls].filter(call => this.#hasFailed(call))
    if (this.#errors.size > known) return this.#endFailed()
    this.#errors.clear()
    this.#ending = undefined
    this.#end(failed)
  }

  #end (calls: PendingCall[], cause?: Error): void {
    this.#patienceMs = this.#host.timeoutMs
    const ended = calls.filter(call => this.#calls.delete(call))
    for (const call of ended) call.abandoned = true
    for (const call of ended) call.fail(call.error ?? cause!)
  }

  #probe (): Promise<void> {
    const key = this.#failedKey
    return (this.#check ??= this.timed(call => this.#host.probe(key, call), key).then(() => {
      this.#check = undefined
      if (this.#isClosed || this.outage === undefined) return
      this.outage = undefined
      this.#cancelCheck()
      this.#host.up(this)
    }, error => {
      this.#check = undefined
      if (!this.#isClosed) this.#goDown(error)
    }))
  }

  #goDown (cause: Error): void {
    const former = this.outage
    this.outage = new OutageError(cause.message, { cause })
    this.#cancelCheck()
    this.#cancelCheck = after(RETRY_MS, () => this.#probe(), { unref: true })
    if (former === undefined) this.#end([...this.#calls], cause)
    if (former === undefined || isMisconfigured(cause) !== isMisconfigured(former.cause)) this.#host.down(cause, this)
  }

  /** A turn of the event loop counts for two ticks at most, however long it takes. */
  #now (): number {
    return this.#listenedMs + Math.min(networkClock.now() - this.#tickedAt, 2 * this.#tickMs)
  }

  /** Node runs timers before I/O, so a tick straight from the timer would miss replies that have arrived. */
  #tickLater (delayMs: number): void {
    this.#tickedAt = networkClock.now()
    this.#timer = networkClock.setTimeout(() => networkClock.setImmediate(this.#tick), delayMs)
  }

  readonly #tick = (): void => {
    // V8 links each table that a Set outgrows to the next, so one in old space would keep all later requests alive.
    const [oldest] = this.#calls = new Set(this.#calls)
    const { timeoutMs, remote: { reportsBusy } } = this.#host
    const now = this.#listenedMs = this.#now()
    this.#timer = undefined
    if (oldest === undefined) return
    const silentMs = now - this.#heardAt
    const longestMs = Math.max(this.#patienceMs, MAX_TIMEOUTS * timeoutMs)
    const isSilent = silentMs >= this.#patienceMs
    this.#tickLater(clamp(Math.ceil(this.#patienceMs - silentMs), 1, this.#tickMs))

    if (isSilent || now - oldest.startedAt >= longestMs) {
      const overdue = [...this.#calls].filter(({ startedAt }) => isSilent || now - startedAt >= longestMs)
      const cause = overdue.find(call => call.waitingFor)?.waitingFor?.replace(/^/, ', waiting for ') ?? ''
      const message = `no answer within ${isSilent ? timeoutMs : longestMs} ms${cause}`
      const error = new (isSilent ? OutageError : OverdueError)(message)
      for (const call of overdue) this.failed(call, error)
    } else if (!reportsBusy && !this.outage && now - this.#nudgedAt >= timeoutMs / 2 &&
      silentMs >= Math.min(timeoutMs / 2, timeoutMs - this.#tookMs - 2 * this.#tickMs)) {
      // A probe tells a busy store from a silent one. It leaves early enough for a distant store to answer in time.
      this.#nudgedAt = now
      this.#host.probe(oldest.key, oldest).then(this.heard, ignore)
    }
  }
}
