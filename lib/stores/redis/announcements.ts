import { clearInterval, setInterval } from 'node:timers'
import { Watchers } from '../watchers.ts'
import type { Connection } from './client.ts'

/** Covers what nobody announces: a lease that expired, a message that was lost, a server without Pub/Sub. */
const POLL_MS = 1000

/** Wakes waiters when any process gives quota back. It holds a connection only while requests wait. */
export class Announcements {
  readonly #connection: Connection
  readonly #channel: string
  readonly #watchers = new Watchers()
  readonly #polled = new Watchers()
  #stop: (() => void) | undefined

  constructor (connection: Connection, channel: string) {
    this.#connection = connection
    this.#channel = channel
  }

  /** `poll` is for waits whose end the store could not tell. Until the subscription works, all are polled. */
  watch (name: string, poll: boolean, wake: () => void): () => void {
    this.#watchers.add(name, wake)
    if (poll) this.#polled.add(name, wake)
    this.#stop ??= this.#listen()
    return () => {
      this.#watchers.delete(name, wake)
      this.#polled.delete(name, wake)
    }
  }

  stopIfIdle (): void {
    if (this.#watchers.size > 0) return
    this.#stop?.()
    this.#stop = undefined
  }

  #listen (): () => void {
    let polled = this.#watchers
    const unsubscribe = this.#connection.subscribe(this.#channel, name => this.#watchers.wake(name), () => {
      polled = this.#polled
      // What was announced before the subscription began is lost.
      this.#watchers.wakeAll()
    })
    const timer = setInterval(() => {
      polled.wakeAll()
      this.stopIfIdle()
    }, POLL_MS).unref()
    return () => {
      clearInterval(timer)
      unsubscribe()
    }
  }
}
