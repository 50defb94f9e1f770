// The CPU of a request to one contender, without sockets.
import { setImmediate as nextTurn } from 'node:timers/promises'
import { ipv4 } from '../addresses.js'
import { buildApp } from '../contenders.js'
import { request } from '../socketless.js'

const CLIENTS = 10_000
const WARM_UP_ROUNDS = 8
const OVERRIDES = 100_000

const addresses = Array.from({ length: CLIENTS }, (_, index) => ipv4(index))
let app, expectedStatus

export async function prepare (options) {
  app = await buildApp({ ...options, byAddress: true })
  expectedStatus = options.max === 1 ? 429 : 200
  if (options.overrides) await overrideKeys()
  for (const address of addresses) await request(app, address)
  for (let round = 0; round < WARM_UP_ROUNDS; round++) await timeRound()
}

/** Half of the clients are among them. */
async function overrideKeys () {
  for (let index = 0; index < OVERRIDES; index++) await app.limiter.override('api', { max: 200_000 + index }, { key: ipv4(CLIENTS / 2 + index) })
}

/** CPU time counts the collector's threads, and leaves out the time in which another process had the core. */
export async function timeRound () {
  const before = process.cpuUsage()
  for (let index = 0; index < CLIENTS; index++) {
    const status = await request(app, addresses[index])
    if (status !== expectedStatus) throw new Error(`status ${status}`)
  }
  // Work that a contender has put off counts too.
  await nextTurn()
  const { user, system } = process.cpuUsage(before)
  if (app.limiter?.stats().api?.inFlight > 0) throw new Error('the slots were not released')
  return { cpuNs: (user + system) * 1000 / CLIENTS }
}
