import { LruMap } from 'toad-cache'
import { detach } from '../../stores/claim.ts'
import { Controller } from './controller.ts'

/** A key that is dropped starts afresh when it returns. */
const MAX_KEYS = 10_000

/** A call that holds slots. */
export interface RunningCall {
  readonly storeKey: string
  readonly controller: Controller
  readonly cost: number
  readonly startedAt: number
}

/** The limits that one adaptive policy has learnt in this process, by key. It sets no timer. */
export class AdaptiveLimits {
  readonly #controllers = new LruMap<Controller>(MAX_KEYS)
  readonly #min: number
  readonly #onChange: (storeKey: string, limit: number) => void

  /** `onChange` is called only from `finished`, as its last step. */
  constructor (min: number, onChange: (storeKey: string, limit: number) => void) {
    this.#min = min
    this.#onChange = onChange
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
    return { storeKey, controller, cost, startedAt }
  }

  /** Once for each call. */
  finished ({ storeKey, controller, cost, startedAt }: RunningCall, failed: boolean): void {
    const now = Date.now()
    const before = controller.limit
    controller.finished(cost, Math.max(0, now - startedAt), failed, now)
    const { limit } = controller
    if (limit !== before && this.#controllers.get(storeKey) === controller) this.#onChange(storeKey, limit)
  }

  /** A request was refused, or had to wait. */
  limited (storeKey: string): void {
    this.#controllers.get(storeKey)?.limited()
  }

  #controllerOf (storeKey: string): Controller {
    let controller = this.#controllers.get(storeKey)
    if (controller === undefined) this.#controllers.set(detach(storeKey), controller = new Controller(this.#min))
    return controller
  }
}
