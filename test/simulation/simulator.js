// Runs the scenario of a seed, and shrinks it if it shows a fault.
import { once } from 'node:events'
import { Worker } from 'node:worker_threads'
import fc from 'fast-check'
import { startRedis } from '../helpers/redis-server.js'
import { scenarios } from './scenario.js'

/** Ends a loop that reads no clock, which the event loop's own guard cannot see. A scenario takes well under a second. */
const WATCHDOG_MS = 120_000

const withoutAbsent = scenario => JSON.parse(JSON.stringify(scenario))

export class Simulator {
  /** How many scenarios reached each feature or fault. */
  reached = new Map()
  #server
  #worker
  #workerUrl
  #off

  /** `off` names the checks to skip. `worker` may lie beside another build. */
  constructor ({ off = [], worker = new URL('worker.js', import.meta.url) } = {}) {
    this.#workerUrl = worker
    this.#off = off
  }

  scenarioOf (seed) {
    return withoutAbsent(fc.sample(scenarios, { seed, numRuns: 1, unbiased: true })[0])
  }

  /** Gives `{ fault, log }`. A fault is `{ check, message }`. */
  async run (scenario, { withLog = false } = {}) {
    this.#server ??= await startRedis()
    this.#worker ??= await this.#startWorker()
    this.#worker.postMessage({ scenario, off: this.#off, withLog })
    const [result] = await once(this.#worker, 'message', { signal: AbortSignal.timeout(WATCHDOG_MS) }).catch(error => {
      const check = error.name === 'AbortError' ? 'runaway' : 'crash'
      return [{ fault: { check, message: error.stack, endsThread: true }, reached: [] }]
    })
    if (result.fault?.endsThread) await this.#stopWorker()
    for (const name of result.reached) this.reached.set(name, (this.reached.get(name) ?? 0) + 1)
    return result
  }

  /** The smallest scenario found within `tries` that fails the same check as that of `seed`. */
  async shrink (seed, check, tries) {
    let smallest
    const passes = async drawn => {
      // This is how a property tells fast-check to stop.
      if (tries-- < 0) throw new fc.PreconditionFailure(true)
      const scenario = withoutAbsent(drawn)
      const fails = (await this.run(scenario)).fault?.check === check
      if (fails) smallest = scenario
      return !fails
    }
    await fc.check(fc.asyncProperty(scenarios, passes), { seed, numRuns: 1, unbiased: true })
    return smallest ?? this.scenarioOf(seed)
  }

  /** The CPU time of this process and of its Redis so far. */
  async cpuSeconds () {
    const info = await this.#server?.command('INFO', 'cpu') ?? ''
    const ofRedis = [...info.matchAll(/^used_cpu_(?:sys|user):([\d.]+)/gm)].reduce((total, [, seconds]) => total + Number(seconds), 0)
    const { user, system } = process.cpuUsage()
    return (user + system) / 1e6 + ofRedis
  }

  async close () {
    await this.#stopWorker()
    await this.#server?.stop()
  }

  async #startWorker () {
    const worker = new Worker(this.#workerUrl, {
      workerData: { redisUrl: this.#server.url },
      // A scenario's garbage then dies young, which saves a tenth of its time.
      resourceLimits: { maxYoungGenerationSizeMb: 192 }
    })
    await once(worker, 'message')
    return worker
  }

  async #stopWorker () {
    await this.#worker?.terminate()
    this.#worker = undefined
  }
}
