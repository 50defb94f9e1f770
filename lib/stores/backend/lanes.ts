import { networkClock } from '../../network-clock.ts'
import type { RemoteCall } from '../shared-store.ts'

/** Keeps one update short, and its list of locks too. */
const MAX_KEYS_PER_UPDATE = 128

interface Keyed {
  readonly keys: readonly string[]
  readonly call: RemoteCall | undefined
}

interface Lane<Job> {
  readonly waiting: Job[]
  /** How many of its jobs, waiting or under way, need each key. */
  readonly keys: Map<string, number>
}

/**
 * Runs jobs that share a key one batch after another, in the order that they came, and all others side by side.
 * What comes during an update shares the next one, so a busy key does not queue on its own lock.
 */
export class Lanes<Job extends Keyed> {
  readonly #run: (jobs: Job[]) => Promise<void>
  readonly #patienceMs: number
  readonly #laneOf = new Map<string, Lane<Job>>()

  /** `run` never rejects. An update that hangs holds its lane for `patienceMs`. */
  constructor (run: (jobs: Job[]) => Promise<void>, patienceMs: number) {
    this.#run = run
    this.#patienceMs = patienceMs
  }

  /** A job with keys in two lanes joins the first. The backend's locks keep it apart from the other. */
  add (job: Job): void {
    const busy = job.keys.map(key => this.#laneOf.get(key)).find(lane => lane !== undefined)
    const lane: Lane<Job> = busy ?? { waiting: [], keys: new Map() }
    lane.waiting.push(job)
    for (const key of job.keys) {
      lane.keys.set(key, (lane.keys.get(key) ?? 0) + 1)
      if (!this.#laneOf.has(key)) this.#laneOf.set(key, lane)
    }
    if (busy === undefined) this.#drain(lane)
  }

  async #drain (lane: Lane<Job>): Promise<void> {
    let followsAnswer = false
    while (lane.waiting.length > 0) {
      const jobs = takeBatch(lane.waiting)
      // In a backend's pool of connections, this update waits behind those that other lanes have begun meanwhile.
      if (followsAnswer) for (const { call } of jobs) call?.leavesLate?.()
      followsAnswer = await new Promise<boolean>(resolve => {
        const timer = networkClock.setTimeout(resolve, this.#patienceMs, false).unref()
        this.#run(jobs).then(() => {
          networkClock.clearTimeout(timer)
          resolve(true)
        })
      })
      for (const key of jobs.flatMap(({ keys }) => keys)) this.#leave(lane, key)
    }
  }

  #leave (lane: Lane<Job>, key: string): void {
    const jobsLeft = lane.keys.get(key)! - 1
    lane.keys.set(key, jobsLeft)
    if (jobsLeft > 0) return
    lane.keys.delete(key)
    if (this.#laneOf.get(key) === lane) this.#laneOf.delete(key)
  }
}

function takeBatch<Job extends Keyed> (waiting: Job[]): Job[] {
  const keys = new Set<string>()
  const firstLeft = waiting.findIndex(job => {
    for (const key of job.keys) keys.add(key)
    return keys.size > MAX_KEYS_PER_UPDATE
  })
  return waiting.splice(0, firstLeft < 0 ? waiting.length : firstLeft)
}
