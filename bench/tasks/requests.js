// Requests to one contender, without sockets.
import { CLIENTS, ipv4 } from '../addresses.js'
import { buildApp } from '../contenders.js'
import { cpuNsEach } from '../cpu-time.js'
import { request } from '../socketless.js'

const OVERRIDES = 100_000
/** Overrides that are set together share their writes. */
const SET_TOGETHER = 5000

let app, expectedStatus

export async function prepare (options) {
  app = await buildApp({ ...options, byAddress: true })
  expectedStatus = options.max === 1 ? 429 : 200
  if (options.overrides) await overrideKeys()
  for (const address of CLIENTS) await request(app, address)
}

/** Half of the clients are among them. */
async function overrideKeys () {
  const first = CLIENTS.length / 2
  const override = index => app.limiter.override('api', { max: 200_000 + index }, { key: ipv4(first + index) })
  for (let start = 0; start < OVERRIDES; start += SET_TOGETHER) {
    await Promise.all(Array.from({ length: SET_TOGETHER }, (_, offset) => override(start + offset)))
  }
}

export async function timeRound () {
  const cpuNs = await cpuNsEach(CLIENTS.length, async () => {
    for (const address of CLIENTS) {
      const status = await request(app, address)
      if (status !== expectedStatus) throw new Error(`status ${status}`)
    }
  })
  if (app.limiter?.stats().api?.inFlight > 0) throw new Error('the slots were not released')
  return { cpuNs }
}
