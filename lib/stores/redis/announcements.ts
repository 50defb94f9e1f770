import { networkClock } from '../../network-clock.ts'
import { isMisconfigured, wordsOf } from '../store-errors.ts'
import { Watchers } from '../watchers.ts'
import type { Connection } from './connection.ts'
import { announceScript } from './lua/upkeep.ts'

/** Covers what nobody announces: a lease that expired, a message that was lost, a server without Pub/Sub. */
const POLL_MS = 1000

/** Wakes waiters when any process gives quota back. It holds a connection only while requests wait. */
export class Announcements {
  readonly #connection: Connection
  readonly #channel: string
  readonly #watchers = new Watchers()
  readonly #alwaysPolled = new Watchers()
  #warn: ((message: string) => void) | undefined
  #stop: (() => void) | undefined

  constructor (connection: Connection, channel: string, warn: (message: string) => void) {
    this.#connection = connection
    this.#channel = channel
    this.#warn = warn
  }

  /** `poll` is for waits whose end the store could not tell. Until announcements are known to work, all are polled. */
  watch (name: string, poll: boolean, wake: () => void): () => void {
    this.#watchers.add(name, wake)
    if (poll) this.#alwaysPolled.add(name, wake)
    this.#stop ??= this.#listen()
    return () => {
      this.#watchers.delete(name, wake)
      this.#alwaysPolled.delete(name, wake)
    }
  }

  /** Closes the subscriber connection, unless requests wait. */
  stopIfIdle (): void {
    if (this.#watchers.size > 0) return
    this.#stop?.()
    this.#stop = undefined
  }

  #listen (): () => void {
    const connection = this.#connection
    let polled = this.#watchers
    const unsubscribe = connection.client.subscribe(this.#channel, {
      message: name => this.#watchers.wake(name),
      refused: error => this.#refused(connection.diagnosed(error) === error ? undefined : 'SUBSCRIBE'),
      listening: () => {
        // What was announced before the subscription began is lost.
        this.#watchers.wakeAll()
        // The other processes most likely have the same permissions as this one.
        connection.run(announceScript, [`${connection.prefix}{~0}`], [this.#channel]).then(
          () => { polled = this.#alwaysPolled },
          error => this.#refused(isMisconfigured(error) || /publish/i.test(wordsOf(error)) ? 'PUBLISH' : undefined)
        )
      }
    })
    const timer = networkClock.setInterval(() => {
      polled.wakeAll()
      this.stopIfIdle()
    }, POLL_MS).unref()
    return () => {
      networkClock.clearInterval(timer)
      unsubscribe()
    }
  }

  /** `command` is the one that is forbidden, where that was the cause. */
  #refused (command: string | undefined): void {
    if (command === undefined) return
    this.#warn?.(`Redis forbids ${command} on '${this.#channel}', so waiters ask once a second for quota that ` +
      'other processes give back. Allow PUBLISH and SUBSCRIBE on that channel.')
    this.#warn = undefined
  }
}
