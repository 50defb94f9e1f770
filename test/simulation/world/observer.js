// Reads the counts through the public API while a script plays, so that no check depends on how they are stored.
import { createLimiter } from '../../../build/index.js'
import { keyOf } from '../script.js'
import { limitsOf } from './app.js'
import { Host } from './host.js'
import { storesFor } from './stores.js'

/** Readings thin out as a script goes on, which bounds their number. */
const FIRST_GAP_MS = 23
const GAP_GROWTH = 1.2

/** On a shared store it is a process of its own, at no distance and out of reach of the faults. It decides nothing. */
export class Observer {
  #world
  #host
  #limiter
  #isOver = false

  constructor (world) {
    this.#world = world
    this.#host = world.nodes.length === 0 ? world.hosts[0] : new Host(world, 'observer', 0)
  }

  start () {
    const world = this.#world
    return this.#host.run(undefined, () => {
      this.#limiter = this.#host.app?.limiter
      if (this.#limiter !== undefined) return
      const { store, ownStore } = storesFor(world, this.#host)
      const optionsOf = policy => ({ ...limitsOf(policy), ...policy.ownStore && { store: ownStore } })
      const policies = Object.fromEntries(world.script.named.map(policy => [policy.name, optionsOf(policy)]))
      this.#limiter = createLimiter({ store, policies, logger: this.#host.logger })
    })
  }

  /** Reads at each tick that follows some activity, and at the next. */
  async watch () {
    const { loop, entries } = this.#world
    let seen = entries.length
    let wasActive = false
    for (let gapMs = FIRST_GAP_MS; !this.#isOver; gapMs = Math.ceil(gapMs * GAP_GROWTH)) {
      await loop.sleep(gapMs)
      const isActive = entries.slice(seen).some(({ type }) => type !== 'read')
      seen = entries.length
      if ((isActive || wasActive) && !this.#isOver) await this.#read()
      wasActive = isActive
    }
  }

  async close () {
    this.#isOver = true
    await this.#read()
    if (this.#host.app === undefined) await this.#host.run(undefined, () => this.#limiter.close())
  }

  #read () {
    const { script, loop } = this.#world
    const uses = script.named.flatMap(policy => keysOf(script, policy).map(key => ({ policy: policy.name, key })))
    return this.#host.run(undefined, async () => {
      const from = loop.now
      const usages = await Promise.all(uses.map(use => this.#limiter.usage(use.policy, use.key)))
      for (const { policy, key, used, resetMs, blockedMs, retryAfterMs, reason } of usages.flat()) {
        this.#host.log('read', { policy, key, from, used, resetMs, blockedMs, retryAfterMs, reason })
      }
    })
  }
}

/** The keys of a policy that are worth reading. A crowd's are too many. */
export function keysOf ({ requests, calls }, policy) {
  const clients = requests.filter(({ clients, policies }) => clients !== 'a crowd' && policies.includes(policy))
  return [...new Set([...clients, ...calls.filter(call => call.policy === policy)].map(user => keyOf(policy, user)))]
}
