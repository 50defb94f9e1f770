import { LruMap } from 'toad-cache'
import { detach } from '../../stores/claim.ts'
import type { Client } from '../client.ts'
import { Controller, firstLimit } from './controller.ts'

/** A key that is dropped starts afresh when it returns. */
const MAX_KEYS = 10_000

type Keys = Pick<Client, 'key' | 'storeKey'>

/** A call that holds slots. */
export interface RunningCall {
  readonly controller: Controller
  readonly key: string
  readonly cost: number
  readonly startedAt: number
}

/** The limits that one adaptive policy has learnt in this process, by key. It sets no timer. */
export class AdaptiveLimits {
  readonly #controllers = new LruMap<Controller>(MAX_KEYS)
  readonly #min: number
  readonly #onChange: (key: string, limit: number) => void

  /** `onChange` hears of each new limit before any request is judged by it. */
  constructor (min: number, onChange: (key: string, limit: number) => void) {
    this.#min = min
    this.#onChange = onChange
  }

  /** `undefined` unless exactly one key has had calls. */
  get soleLimit (): number | undefined {
    return this.#controllers.size === 1 ? this.#controllers.get([...this.#controllers.keys()][0])!.limit : undefined
  }

  /** Never above `max`, which also bounds what is learnt from now on. */
  limitOf ({ key, storeKey }: Keys, max: number): number {
    const controller = this.#controllers.get(storeKey)
    if (controller === undefined) return Math.min(max, firstLimit(this.#min))
    controller.max = max
    this.#announce(controller, key)
    return controller.limit
  }

  started ({ key, storeKey }: Keys, max: number, cost: number): RunningCall {
    let controller = this.#controllers.get(storeKey)
    if (controller === undefined) this.#controllers.set(detach(storeKey), controller = new Controller(this.#min, max))
    const startedAt = Date.now()
    controller.started(cost, startedAt)
    return { controller, key, cost, startedAt }
  }

  /** Once for each call. */
  finished ({ controller, key, cost, startedAt }: RunningCall, failed: boolean): void {
    const now = Date.now()
    controller.finished(cost, Math.max(0, now - startedAt), failed, now)
    this.#announce(controller, key)
  }

  /** A request was refused, or had to wait. */
  limited (storeKey: string): void {
    this.#controllers.get(storeKey)?.limited(Date.now())
  }

  #announce (controller: Controller, key: string): void {
    const limit = controller.takeChange()
    if (limit !== undefined) this.#onChange(key, limit)
  }
}
