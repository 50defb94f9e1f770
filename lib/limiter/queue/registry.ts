import { ignore } from '../../maybe-async.ts'
import { keyName } from '../../stores/claim.ts'
import type { PolicyClaim } from '../policy.ts'
import type { Effect, Event } from './events.ts'
import { Queue, type Dispatcher, type QueueHost } from './queue.ts'

/** The open queues of a limiter, and the one loop that runs their effects. */
export class QueueRegistry implements Dispatcher {
  /** The waiters in all of them. */
  waiting = 0
  /** Called after each run of effects. */
  onSettled: () => void = ignore
  readonly #host: QueueHost
  readonly #byName = new Map<string, Queue>()
  readonly #busy = new Set<Queue>()
  readonly #woken = new Set<Queue>()
  readonly #effects: Array<[Queue, Effect]> = []

  constructor (host: QueueHost) {
    this.#host = host
  }

  get isBusy (): boolean {
    return this.#busy.size > 0
  }

  find (claim: PolicyClaim): Queue | undefined {
    return this.#byName.size === 0 ? undefined : this.#byName.get(keyName(claim))
  }

  /** It closes again as soon as an event leaves it idle. */
  open (claim: PolicyClaim): Queue {
    const name = keyName(claim)
    const queue = this.#byName.get(name) ?? new Queue(name, claim, this.#host, this)
    this.#byName.set(name, queue)
    queue.hasSeveralTenants ||= claim.standing.tenant !== queue.firstTenant
    return queue
  }

  /** The scheduler's state changes at once. Its effects run in order, after those that are still pending. */
  dispatch (queue: Queue, event: Event): void {
    const { scheduler } = queue
    const sizeBefore = scheduler.size
    const effects = scheduler.handle(event, Date.now())
    this.waiting += scheduler.size - sizeBefore
    queue.policy.stats.waiting += scheduler.size - sizeBefore
    this.#busy[scheduler.isBusy ? 'add' : 'delete'](queue)
    const isIdle = !scheduler.isBusy && scheduler.order.isIdle
    if (isIdle && this.#byName.get(queue.name) === queue) this.#byName.delete(queue.name)

    const isRunning = this.#effects.length > 0
    for (const effect of effects) this.#effects.push([queue, effect])
    if (!isRunning) this.#runEffects()
  }

  dispatchToAll (event: Event): void {
    for (const queue of [...this.#busy]) this.dispatch(queue, event)
  }

  /**
   * Waits until the code that freed the quota is done, so that a request has returned all of its leases, in whatever
   * order. Fair queues ask last, or a tenant that waits at a cap of its own would miss its turn in them.
   */
  wake (queue: Queue): void {
    if (this.#woken.size === 0) Promise.resolve().then(this.#dispatchWakes)
    this.#woken.add(queue)
  }

  readonly #dispatchWakes = (): void => {
    const rank = (queue: Queue): number => Number(queue.hasSeveralTenants)
    const queues = [...this.#woken].sort((one, other) => rank(one) - rank(other))
    this.#woken.clear()
    for (const queue of queues) this.dispatch(queue, { type: 'woken' })
  }

  /** An effect that throws, as through a broken logger, must not leave the other waiters without their answers. */
  #runEffects (): void {
    const errors: unknown[] = []
    // It also reaches the effects that these effects add.
    for (const [queue, effect] of this.#effects) {
      try {
        queue.perform(effect)
      } catch (error) {
        errors.push(error)
      }
    }
    this.#effects.length = 0
    this.onSettled()
    if (errors.length > 0) throw errors[0]
  }
}
