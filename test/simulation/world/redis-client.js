// As much of ioredis as RedisStore uses, for one server or for a Cluster, over simulated links.
import { EventEmitter } from 'node:events'
import hashSlotOf from 'cluster-key-slot'

const HASH_SLOTS = 16_384
const ADDRESSES = [['first:6379'], ['second:6379']]
const masterOf = hashSlot => hashSlot < HASH_SLOTS / 2 ? 0 : 1
const SLOTS = Array.from({ length: HASH_SLOTS }, (_, hashSlot) => ADDRESSES[masterOf(hashSlot)])

export class RedisClient extends EventEmitter {
  options = {}
  #world
  #host

  constructor (world, host) {
    super()
    this.#world = world
    this.#host = host
    this.isCluster = world.script.store === 'cluster'
    if (this.isCluster) this.slots = SLOTS
  }

  /** A Cluster client stays ready while a master is away. */
  get status () {
    return this.isCluster || this.#host.links[0].isUp ? 'ready' : 'reconnecting'
  }

  nodes () { return [] }
  duplicate () { return new Subscriber(this.#world, this.#host) }
  eval (...words) { return this.#send('eval', words.flat()) }
  evalsha (...words) { return this.#send('evalsha', words.flat()) }

  #send (command, [script, keyCount, ...rest]) {
    const keys = rest.splice(0, keyCount)
    const hashSlots = this.isCluster ? keys.map(key => hashSlotOf(key)) : []
    const master = masterOf(hashSlots[0] ?? 0)
    return this.#host.links[master].call(async () => {
      if (new Set(hashSlots).size > 1) throw new Error("CROSSSLOT Keys in request don't hash to the same slot")
      return this.#world.nodes[master][command](script, keys, rest)
    }, { resends: this.#world.script.resends })
  }
}

/** A second connection to the first master. As in a Cluster, it hears what is published on any. */
class Subscriber extends EventEmitter {
  #world
  #host
  #link
  #channels = new Set()

  constructor (world, host) {
    super()
    this.#world = world
    this.#host = host
    this.#link = host.links[0].on('up', this.#connect)
    host.subscribers.add(this)
    for (const node of world.nodes) node.subscribers?.add(this.#hear)
    this.#connect()
  }

  subscribe (channel) {
    return this.#link.call(() => this.#channels.add(channel).size)
  }

  disconnect () {
    this.#link.off('up', this.#connect)
    this.#host.subscribers.delete(this)
    for (const node of this.#world.nodes) node.subscribers?.delete(this.#hear)
  }

  #connect = () => {
    this.#channels.clear()
    this.#link.deliver(() => this.#emitIfOpen('ready'))
  }

  #hear = (channel, text) => {
    if (!this.#channels.has(channel)) return
    if (text !== '') this.#world.reached('announcement')
    this.#link.deliver(() => this.#emitIfOpen('message', channel, text))
  }

  #emitIfOpen (...event) {
    if (this.#host.subscribers.has(this)) this.emit(...event)
  }
}
