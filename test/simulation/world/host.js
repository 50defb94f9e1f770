import { IO } from './event-loop.js'
import { Link } from './link.js'

/** One simulated process of the fleet. */
export class Host {
  app
  isDead = false
  frozenUntil = 0
  /** How far its wall clock has been stepped. */
  clockOffsetMs = 0
  /** Its open Pub/Sub connections. */
  subscribers = new Set()
  #world
  #closed
  #died = new Promise(resolve => { this.die = () => resolve(this.isDead = true) })

  constructor (world, number, latencyMs) {
    this.#world = world
    this.number = number
    this.latencyMs = latencyMs
    this.links = world.nodes.map(() => new Link(world, this))
  }

  get isServing () {
    return !this.isDead && this.#closed === undefined
  }

  log (type, details) {
    if (!this.isDead) this.#world.log(type, { process: this.number, ...details })
  }

  get logger () {
    const write = level => (...words) => this.log('logged', { level, text: words.findLast(word => typeof word === 'string') })
    const logger = { child: () => logger, level: 'warn', trace () {}, debug () {}, info () {} }
    return Object.assign(logger, { warn: write('warn'), error: write('error'), fatal: write('error') })
  }

  /** Runs `job` in this process, unless that has stopped serving. Resolves when the job ends or the process dies. */
  run (request, job) {
    const result = new Promise(resolve => {
      this.#world.loop.add(0, IO, () => resolve(this.isServing ? job() : undefined), { host: this, request })
    })
    return Promise.race([result, this.#died.then(() => {})])
  }

  close () {
    return this.run(undefined, () => {
      this.log('closing')
      return (this.#closed = this.app.close().then(() => this.log('closed')))
    }).then(() => this.isDead || this.#closed)
  }
}
