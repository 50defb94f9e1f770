import { ignore } from '../../maybe-async.ts'
import { networkClock } from '../../network-clock.ts'
import type { Cancel } from '../../timer.ts'
import { isMisconfigured, messageOf } from '../store-errors.ts'
import type { StoreListener } from '../store.ts'
import { Watchers } from '../watchers.ts'
import type { Subscriber } from './client.ts'
import type { Connection } from './connection.ts'
import { isTransient } from './diagnose.ts'

/** Polling covers what nobody announces: an expired lease, a lost message, a server without Pub/Sub. */
const POLL_MS = 1000

/** Wakes waiters when any process gives quota back. It holds a connection only while requests wait. */
export class Announcements {
  readonly #connection
  readonly #watchers = new Watchers()
  #warn
  #stop: Cancel | undefined

  constructor (connection: Connection, warn: StoreListener['warn']) {
    this.#connection = connection
    this.#warn = warn
  }

  watch (name: string, wake: () => void): Cancel {
    this.#stop ??= this.#listen()
    return this.#watchers.add(name, wake)
  }

  /** Closes the subscriber connection, unless requests wait. */
  stopIfIdle (): void {
    if (this.#watchers.size > 0) return
    this.#stop?.()
    this.#stop = undefined
  }

  #listen (): Cancel {
    const connection = this.#connection
    // All keys are polled until announcements are known to work. Then only slots, since leases expire unannounced.
    let polledEnding = ''
    let mustSubscribeAgain = false
    const unsubscribe = this.#subscribe({
      message: name => this.#watchers.tell(name),
      refused: error => {
        mustSubscribeAgain = isTransient(error)
        if (isMisconfigured(connection.diagnosed(error))) this.#forbidden('SUBSCRIBE')
      },
      listening: () => {
        // What was announced before the subscription began is lost.
        this.#wakeAll()
        // The other processes most likely have the same permissions as this one.
        connection.commands(['{~0}'], [['PUBLISH', connection.channel, '']]).then(
          () => { polledEnding = ':concurrency' },
          error => { if (isMisconfigured(error) || /publish/i.test(messageOf(error))) this.#forbidden('PUBLISH') }
        )
      }
    })
    const timer = networkClock.setInterval(() => {
      if (mustSubscribeAgain) {
        this.#stop?.()
        this.#stop = this.#listen()
      }
      this.#wakeAll(polledEnding)
      this.stopIfIdle()
    }, POLL_MS).unref()
    return () => {
      networkClock.clearInterval(timer)
      unsubscribe()
    }
  }

  #wakeAll (ending = ''): void {
    for (const name of [...this.#watchers.keys()]) if (name.endsWith(ending)) this.#watchers.tell(name)
  }

  /** A sharding proxy would drop the connection at each SUBSCRIBE, and the client would reconnect without end. */
  #subscribe (subscriber: Subscriber): Cancel {
    const { client, server, channel } = this.#connection
    if (server.sharding !== 'proxy') return client.subscribe(channel, subscriber)
    this.#warnOfPolling('a sharding proxy passes on no Pub/Sub', 'Redis Cluster would wake them at once.')
    return ignore
  }

  #forbidden (command: string): void {
    const { channel } = this.#connection
    this.#warnOfPolling(`Redis forbids ${command} on '${channel}'`, 'Allow PUBLISH and SUBSCRIBE there.')
  }

  #warnOfPolling (cause: string, fix: string): void {
    this.#warn(`${cause}, so waiters ask once a second for quota that other processes give back. ${fix}`)
    this.#warn = ignore
  }
}
