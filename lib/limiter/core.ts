import type { Cluster } from 'node:cluster'
import type { Health, OverrideMode } from '../../types/limiter.ts'
import type { LimiterSettings, Logger } from '../../types/options.ts'
import { toMilliseconds } from '../duration.ts'
import { ignore } from '../maybe-async.ts'
import { networkClock, withTimeout } from '../network-clock.ts'
import type { Checked } from '../options/validate.ts'
import { MemoryStore } from '../stores/memory/memory-store.ts'
import { Router } from '../stores/router.ts'
import { FIRST_ANSWER_MS } from '../stores/shared-store.ts'
import { isMisconfigured } from '../stores/store-errors.ts'
import { Admitter } from './admitter.ts'
import { Monitor } from './monitor.ts'
import { Overrides } from './overrides/overrides.ts'
import { StoreReport } from './store-report.ts'
import type { FindStore } from './stores.ts'

/** `process.send` comes first, since loading the module takes time. */
const isClusterWorker = () =>
  process.send !== undefined && (process.getBuiltinModule('node:cluster') as unknown as Cluster).isWorker

/** The parts of one limiter, put together. The plugin and the API for code both work on it. */
export class Core {
  readonly mode: OverrideMode
  readonly maxWaiting: number
  readonly drainMs: number
  readonly monitor: Monitor
  readonly findStore: FindStore
  readonly store: Router
  readonly report: StoreReport
  readonly admitter = new Admitter(this)
  readonly overrides: Overrides | undefined

  constructor (settings: Checked<LimiterSettings>, findStore: FindStore, logger?: Logger) {
    const { mode = 'enforce', maxWaiting = 10_000, drainTime = 0, overrides } = settings
    this.mode = mode
    this.maxWaiting = maxWaiting
    this.drainMs = toMilliseconds(drainTime)
    this.monitor = new Monitor(logger)
    const wakeQueues = () => this.admitter.queues?.wakeAll()
    this.report = new StoreReport(this.monitor, wakeQueues)
    this.findStore = findStore
    const mainStore = findStore(undefined, 'options')
    this.store = new Router(mainStore, this.report)
    if (overrides) this.overrides = new Overrides(this.store, this.monitor, wakeQueues)

    if (mainStore instanceof MemoryStore && mode !== 'off' && isClusterWorker()) {
      this.monitor.warn('this is a worker of node:cluster, and each worker counts in its own memory, so together ' +
        "they admit the limit many times over. On one host, use the SqliteStore of 'fastify-limiter/sqlite'. " +
        "Else use store: 'redis' or another shared store, or divide max.")
    }
  }

  async health (): Promise<Health> {
    const startedAt = networkClock.now()
    let error: Error | undefined
    try {
      await this.store.probe()
    } catch (cause) {
      error = cause as Error
    }
    const store = error === undefined ? 'up' : isMisconfigured(error) ? 'misconfigured' : 'down'
    return { store, latencyMs: networkClock.now() - startedAt, error }
  }

  /** Rejects if the store answers, but can never serve us. One that is merely away only delays start-up. */
  async start (): Promise<void> {
    if (this.mode === 'off') return
    const health = await withTimeout<Health | void>(this.health(), FIRST_ANSWER_MS, ignore)
    if (health?.store !== 'misconfigured') return
    await this.close()
    throw health.error
  }

  async close (): Promise<void> {
    this.admitter.drain()
    const drained = this.admitter.queues?.closeWhenEmpty()
    if (drained !== undefined) await drained
    this.overrides?.close()
    this.report.close()
    await this.store.close()
  }
}
