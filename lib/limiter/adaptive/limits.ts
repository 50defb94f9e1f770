import { LruMap } from 'toad-cache'
import { detach } from '../../stores/claim.ts'
import { Controller } from './controller.ts'

/** A key that is dropped starts afresh when it returns. */
const MAX_KEYS = 10_000

/** A call that holds slots. */
export interface RunningCall {
  readonly controller: Controller
  readonly cost: number
  readonly startedAt: number
}

/** The limits that one adaptive policy has learnt in this process, by key. It sets no timer. */
export class AdaptiveLimits {
  readonly #controllers = new LruMap<Controller>(MAX_KEYS)
  readonly #min: number

  constructor (min: number) {
    this.#min = min
  }

  /** `undefined` unless it knows exactly one key. */
  get soleLimit (): number | undefined {
    const [key] = this.#controllers.keys()
    return this.#controllers.size === 1 ? this.#controllers.get(key)!.limit : undefined
  }

  /** Never above `max`, which also bounds what is learnt from now on. */
  limitOf (storeKey: string, max: number): number {
    const controller = this.#controllerOf(storeKey)
    controller.max = max
    return controller.limit
  }

  started (storeKey: string, cost: number): RunningCall {
    const controller = this.#controllerOf(storeKey)
    const startedAt = Date.now()
    controller.started(cost, startedAt)
    return { controller, cost, startedAt }
  }

  /** Once for each call. Gives the key's new limit, if it has changed. */
  finished ({ controller, cost, startedAt }: RunningCall, failed: boolean): number | undefined {
    const now = Date.now()
    return controller.finished(cost, Math.max(0, now - startedAt), failed, now)
  }

  /** A request was refused, or had to wait. */
  limited (storeKey: string): void {
    this.#controllers.get(storeKey)?.limited(Date.now())
  }

  #controllerOf (storeKey: string): Controller {
    let controller = this.#controllers.get(storeKey)
    if (controller === undefined) this.#controllers.set(detach(storeKey), controller = new Controller(this.#min))
    return controller
  }
}
