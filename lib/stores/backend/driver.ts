import type { StoreChange } from '../../../types/store.ts'
import { LimiterError } from '../../errors.ts'
import { nextTurn } from '../../network-clock.ts'
import { FORMAT, keyName, parseKeyNames, type StorePolicy, type StoredKey } from '../claim.ts'
import type { Operation, RemoteStore } from '../shared-store.ts'
import type { Call } from '../store.ts'
import { checkedUpdate, type Result } from './operations.ts'
import type { Dispatcher } from './dispatcher.ts'
import { SlotPolls } from './slot-polls.ts'

const NAMES_PER_STEP = 256

/** Turns the limiter's calls into updates of a backend. The dispatcher chooses which of them share an update. */
export class BackendDriver implements RemoteStore {
  protected readonly dispatcher
  readonly #polls = new SlotPolls()
  readonly watch = this.#polls.watch
  /** What a probe writes to its key, in turn. It must leave no key behind. */
  protected readonly probeValues: Array<string | null> = [null]

  constructor (dispatcher: Dispatcher) {
    this.dispatcher = dispatcher
  }

  send (call: Operation): void {
    const operation = {
      keys: call.claims.map(claim => FORMAT + keyName(claim)),
      call,
      resolve: (result: Result) => {
        if (result === 'overtaken') {
          call.batch = 0
          this.dispatcher.add(operation)
        } else {
          this.#polls.observe(result[0])
          call.resolve(...result)
        }
      },
      reject: call.reject
    }
    this.dispatcher.add(operation)
  }

  async * keys (policies: readonly StorePolicy[]): AsyncIterable<StoredKey[]> {
    const { backend } = this.dispatcher
    if (typeof backend.keys !== 'function') {
      throw new LimiterError('NO_KEY_LISTING', 'list and resetAll need a backend with a keys(prefix) method. Add one.')
    }
    const names: string[] = []
    for await (const name of await backend.keys(FORMAT)) {
      if (name.startsWith(FORMAT)) names.push(name.slice(FORMAT.length))
      if (names.length < NAMES_PER_STEP) continue
      yield parseKeyNames(names.splice(0), policies)
      await nextTurn()
    }
    yield parseKeyNames(names, policies)
  }

  update (names: string[], change: StoreChange, call: Call): Promise<void> {
    return this.#updateAlone(names.map(name => FORMAT + name), call, (values, now) =>
      call.abandoned ? [] : change(values, now).map(write => ({ ...write, key: FORMAT + write.key })))
  }

  /** Writes under a name that no request locks. The random part keeps the probes of a fleet from waiting in line. */
  async probe (_key?: string, call?: Call): Promise<number> {
    const key = `${FORMAT}{~probe}:${Math.floor(Math.random() * 1000)}`
    let time = 0
    await this.#updateAlone([key], call, (_values, now) => {
      time = now!
      return this.probeValues.map(value => ({ key, value, expiresAt: time }))
    })
    return time
  }

  close (): void {}

  #updateAlone (keys: string[], call: Call | undefined, change: StoreChange): Promise<void> {
    return this.dispatcher.runAlone(() => checkedUpdate(this.dispatcher.backend, keys, change), call)
  }
}
