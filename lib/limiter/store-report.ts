import type { StorePolicy, Claim } from '../stores/claim.ts'
import { isMisconfigured, OutageError, UnreadableKeyError } from '../stores/store-errors.ts'
import type { StoreListener } from '../stores/store.ts'
import { after, type Cancel } from '../timer.ts'
import type { Monitor } from './monitor.ts'

const REMINDER_MS = 60_000

/** Tells users how the store is: one outage for all of its shards, and few lines however many calls fail. */
export class StoreReport implements StoreListener {
  readonly #monitor
  readonly #onChange
  /** The cause, by shard. */
  readonly #outages = new Map<object, Error>()
  #downSince = 0
  #cancelReminder: Cancel | undefined

  /** `onChange` is called when any shard goes down or comes back. */
  constructor (monitor: Monitor, onChange: () => void) {
    this.#monitor = monitor
    this.#onChange = onChange
  }

  get isDown (): boolean {
    return this.#outages.size > 0
  }

  readonly warn = (message: string) => this.#monitor.log('warn', {}, message)

  readonly failed = (claims: readonly Claim[], err: Error): void => {
    for (const { policy } of claims) this.#monitor.statsOf(policy.name).storeErrors++
    // An outage has a line of its own.
    if (this.isDown || err instanceof OutageError) return
    const policies = claims.map(({ policy }) => policy.name)
    const effect = err instanceof UnreadableKeyError
      ? 'onStoreError decides for a key until it is reset'
      : 'a call to the store failed, so onStoreError decided for it'
    this.#monitor.warnOnceAMinute('failed call', { err, policies }, `${effect}: ${err.message}`)
  }

  evicted ({ name }: StorePolicy, key: string): void {
    this.#monitor.keyEvicted(name, key, 'fallback')
  }

  readonly down = (error: Error, shard: { name: string }): void => {
    const isFirst = !this.isDown
    this.#outages.set(shard, error)
    const details = { err: error, master: shard.name || undefined }
    if (isMisconfigured(error)) this.#remind()
    else if (isFirst) this.#monitor.log('error', details, 'the store is down, so onStoreError decides')
    if (isFirst) {
      this.#downSince = Date.now()
      this.#monitor.emit('storeDown', { error })
    }
    this.#onChange()
  }

  up (shard: { name: string }): void {
    this.#outages.delete(shard)
    if (!this.isDown) {
      const downMs = Math.max(0, Date.now() - this.#downSince)
      this.close()
      this.#monitor.log('info', { downMs }, 'the store is up again')
      this.#monitor.emit('storeUp', { downMs })
    }
    this.#onChange()
  }

  close (): void {
    this.#cancelReminder?.()
    this.#cancelReminder = undefined
  }

  /** A wrong set-up does not pass by itself, so it is logged until somebody fixes it. */
  #remind (): void {
    const err = [...this.#outages.values()].find(isMisconfigured)
    if (err === undefined || this.#cancelReminder) return
    this.#monitor.setUpError(err, `the store is set up wrongly, so onStoreError decides. ${err.message}`)
    this.#cancelReminder = after(REMINDER_MS, () => {
      this.#cancelReminder = undefined
      this.#remind()
    }, { unref: true })
  }
}
