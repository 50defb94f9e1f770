import { Agent, request as httpRequest } from 'node:http'
import { HOST } from '../helpers/redis-server.js'
import { onImpatience } from './patience.js'
import { CLIENTS, LEASE_MS, MAX_COST, ROUTES } from './policies.js'

const TICK_MS = 10
/** After a stall the load catches up by this much at most. */
const LONGEST_TICK_MS = 200
/** Beyond this the machine is overloaded, and more requests would only look like a hang. */
const MOST_OPEN = 500

/** Sends requests at a steady rate, whether or not earlier ones were answered. */
export class Load {
  /** How many requests ended in each way. */
  endings = {}
  #agent = new Agent({ keepAlive: true, maxFreeSockets: 16 })
  #open = new Set()
  #strangers = 0
  #options
  #ticks

  constructor (options) {
    this.#options = options
  }

  start () {
    let last = performance.now()
    let owed = 0
    this.#ticks = setInterval(() => {
      const now = performance.now()
      owed += Math.min(now - last, LONGEST_TICK_MS) * this.#options.rate / 1000
      last = now
      for (; owed >= 1; owed--) this.#send(this.#choose())
    }, TICK_MS)
  }

  /** Resolves once every request has ended. */
  async pause () {
    clearInterval(this.#ticks)
    await Promise.all(this.#open)
  }

  stop () {
    clearInterval(this.#ticks)
    this.#agent.destroy()
  }

  #choose () {
    const { random, apps } = this.#options
    const route = random.between(0, ROUTES.length - 1)
    const outlastsLease = ROUTES[route].includes('slots') && random.chance(0.1)
    const query = new URLSearchParams({
      client: random.chance(0.05) ? `stranger ${this.#strangers++}` : CLIENTS[random.chance(0.8) ? 0 : 1],
      cost: random.chance(0.15) && !ROUTES[route].includes('paced') ? MAX_COST : 1,
      workMs: outlastsLease ? LEASE_MS * 1.5 : random.between(0, 250),
      status: random.pick([200, 200, 401, 401, 418])
    })
    // Some leave while the store decides, others in a queue or in the handler.
    const hangUpMs = random.chance(0.2) ? random.between(0, random.pick([3, 100, 800])) : undefined
    return { app: random.pick(apps), route, query, hangUpMs, method: random.pick(['GET', 'POST']) }
  }

  #send ({ app, route, query, hangUpMs, method }) {
    if (app.doomed || this.#open.size >= MOST_OPEN) return
    const headers = { 'content-type': 'text/plain' }
    const request = httpRequest({ host: HOST, port: app.port, path: `/${route}?${query}`, method, agent: this.#agent, headers })
    let timer
    const ended = new Promise(resolve => {
      const lost = error => resolve(app.doomed ? 'app killed' : error.code)
      const leave = ending => {
        resolve(ending)
        request.destroy()
      }
      timer = hangUpMs === undefined ? onImpatience(() => leave('no answer')) : setTimeout(leave, hangUpMs, 'hung up')
      request.on('error', lost).on('response', response => response.on('error', lost).on('end', () => resolve(String(response.statusCode))).resume())
    }).then(ending => {
      clearTimeout(timer)
      this.#open.delete(ended)
      this.endings[ending] = (this.endings[ending] ?? 0) + 1
      const expected = [query.get('status'), '429', 'hung up', 'app killed', ...ROUTES[route].includes('strict') ? ['503'] : []]
      if (!expected.includes(ending)) this.#options.onFailure(`a request under ${ROUTES[route].join(', ')} ended with: ${ending}`)
    })
    this.#open.add(ended)
    request.end(method === 'POST' ? 'body' : undefined)
  }
}
