// Awaited calls to a limiter in memory, with no HTTP around them.
import { CLIENTS } from '../addresses.js'
import { flexibleOn } from '../connections.js'
import { cpuNsEach } from '../cpu-time.js'
import { OURS } from '../names.js'
import { importEntry } from '../release.js'

const [MAX, WINDOW_MS] = [100_000, 600_000]
const CALLS_PER_KEY = 10

let call

export async function prepare ({ contender, release, keyPrefix }) {
  if (contender === OURS) {
    const { createLimiter } = await importEntry(release)
    const limiter = createLimiter({ policies: { api: { max: MAX, timeWindow: WINDOW_MS } } })
    call = key => limiter.tryAcquire('api', key)
  } else {
    const flexible = await flexibleOn({}, { points: MAX, duration: WINDOW_MS / 1000, keyPrefix })
    call = key => flexible.consume(key)
  }
}

export async function timeRound () {
  const cpuNs = await cpuNsEach(CALLS_PER_KEY * CLIENTS.length, async () => {
    for (let pass = 0; pass < CALLS_PER_KEY; pass++) {
      // `consume` refuses by rejecting.
      for (const key of CLIENTS) if ((await call(key)).allowed === false) throw new Error('refused')
    }
  })
  return { cpuNs }
}
