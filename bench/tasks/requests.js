// Requests to one contender, without sockets.
import { setImmediate as nextTurn } from 'node:timers/promises'
import { ipv4 } from '../addresses.js'
import { buildApp } from '../contenders.js'
import { request } from '../socketless.js'

const OVERRIDES = 100_000

let app, addresses, expectedStatus

export async function prepare ({ clients = 10_000, warmUpRounds = 6, ...options }) {
  app = await buildApp({ ...options, byAddress: true })
  addresses = Array.from({ length: clients }, (_, index) => ipv4(index))
  expectedStatus = options.max === 1 ? 429 : 200
  if (options.overrides) await overrideKeys()
  for (const address of addresses) await request(app, address)
  for (let round = 0; round < warmUpRounds; round++) await send({ count: clients })
}

/** Half of the clients are among them. */
async function overrideKeys () {
  const first = addresses.length / 2
  for (let index = 0; index < OVERRIDES; index++) await app.limiter.override('api', { max: 200_000 + index }, { key: ipv4(first + index) })
}

/** The clients take turns. Each wave of `together` requests waits for its last answer. */
export async function send ({ count, together = 1 }) {
  for (let index = 0; index < count; index += together) {
    const last = index + together - 1
    for (let other = index; other < last; other++) request(app, addresses[other % addresses.length]).then(check)
    check(await request(app, addresses[last % addresses.length]))
  }
  // Work that a contender has put off counts too.
  await nextTurn()
}

function check (status) {
  if (status !== expectedStatus) throw new Error(`status ${status}`)
}

/** CPU time counts the collector's threads, and leaves out the time in which another process had the core. */
export async function timeRound () {
  const before = process.cpuUsage()
  await send({ count: addresses.length })
  const { user, system } = process.cpuUsage(before)
  if (app.limiter?.stats().api?.inFlight > 0) throw new Error('the slots were not released')
  return { cpuNs: (user + system) * 1000 / addresses.length }
}

/** Enters the C function at which ../callgrind.js takes a count. */
export const mark = () => process.ppid

export const pid = () => process.pid
