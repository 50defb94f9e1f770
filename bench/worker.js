// The tasks of in-process.js and growth.js. A process runs one contender, so that none spoils another's compiled code.
import { EventEmitter } from 'node:events'
import fastifyRateLimit from '@fastify/rate-limit'
import { normalizeIP } from 'fastify-limiter'
import ipaddr from 'ipaddr.js'
import { buildApp, OURS, PEER } from './contenders.js'
import { growthTasks, ipv4, usedBytes } from './growth-tasks.js'
import { interleave, median } from './statistics.js'

const CLIENTS = 10_000
const REQUESTS_PER_ROUND = 30_000
const KEYS_WEIGHED = 200_000

const ipv6 = index => `2001:db8:85a3:${index.toString(16)}:1319:8a2e:370:7348`

/** As much of a ServerResponse as Fastify uses. */
class Response extends EventEmitter {
  statusCode = 200
  writableEnded = false
  socket = {}
  getHeader () {}
  hasHeader () { return false }
  removeHeader () {}
  writeHead () {}
  end () {
    this.writableEnded = true
    this.emit('finish')
  }
}

function request (app, remoteAddress) {
  return new Promise((resolve, reject) => {
    const response = new Response().on('finish', () => response.statusCode === 200 ? resolve() : reject(new Error(`status ${response.statusCode}`)))
    app.routing({ method: 'GET', url: '/', headers: {}, httpVersionMajor: 1, socket: { remoteAddress } }, response)
  })
}

let app, addresses

const tasks = {
  ...growthTasks,

  async prepare ({ family, ...options }) {
    app = await buildApp({ ...options, byAddress: true })
    addresses = Array.from({ length: CLIENTS }, (_, index) => (family === 4 ? ipv4 : ipv6)(index))
    for (let round = 0; round < 3; round++) await tasks.timeRequests()
  },

  async timeRequests () {
    const start = performance.now()
    for (let sent = 0; sent < REQUESTS_PER_ROUND; sent++) await request(app, addresses[sent % CLIENTS])
    return (performance.now() - start) * 1e6 / REQUESTS_PER_ROUND
  },

  async timeNormalizing () {
    const inputs = Array.from({ length: CLIENTS }, (_, index) => ipv6(index))
    const byLibrary = ip => new ipaddr.IPv6(ipaddr.IPv6.parse(ip).parts.fill(0, 4)).toRFC5952String()
    const entrants = { [PEER]: fastifyRateLimit.normalizeIP, 'ipaddr.js': byLibrary, [OURS]: normalizeIP }
    const samples = await interleave(Object.values(entrants), 15, normalize => {
      const start = performance.now()
      for (const ip of inputs) normalize(ip)
      return (performance.now() - start) * 1e6 / inputs.length
    })
    return Object.fromEntries(Object.keys(entrants).map((name, index) => [name, median(samples[index])]))
  },

  async weighKeys (options) {
    app = await buildApp({ ...options, byAddress: true })
    await request(app, '127.0.0.1')
    const before = await usedBytes()
    for (let index = 0; index < KEYS_WEIGHED; index++) await request(app, ipv4(index))
    return (await usedBytes() - before) / KEYS_WEIGHED
  },

  async weighMap () {
    const before = await usedBytes()
    const map = new Map()
    for (let index = 0; index < KEYS_WEIGHED; index++) map.set(ipv4(index), Date.now())
    return (await usedBytes() - before) / map.size
  }
}

process.on('message', async ({ task, options }) => process.send(await tasks[task](options) ?? null))
process.on('disconnect', () => process.exit())
process.send('ready')
