// `node bench/dashboard.js`: what the dashboard costs while it is not open.
// The added CPU is timed without sockets, whose noise would hide it, and set against a whole request over HTTP.
import { takeTurns } from './rounds.js'
import { withScope } from './scope.js'
import { median } from './statistics.js'
import { load } from './wrk.js'

const ENTRANTS = { without: { hasDashboard: false }, with: { hasDashboard: true } }
const POLICIES = 200

for (const [what, max] of [['An admission', 1e9], ['A refusal', 1]]) {
  const samples = await takeTurns(ENTRANTS, { rounds: 36, roundsPerProcess: 12, warmUpRounds: 6 }, async (entrant, scope) => {
    const call = await scope.worker('dashboard')
    await call('prepare', { ...entrant, max })
    return () => call('timeRound')
  })
  const addedNs = median(samples.with.map((ns, round) => ns - samples.without[round]))
  const requestNs = await withScope(async scope => {
    const call = await scope.worker('dashboard')
    const url = await call('prepare', { ...ENTRANTS.without, max })
    await load(url, { seconds: 3 })
    const before = await call('cpuUs')
    const { requests } = await load(url, { seconds: 3 })
    return 1000 * (await call('cpuUs') - before) / requests
  })
  console.log(`${what}: ${addedNs.toFixed(0)} ns, or ${(100 * addedNs / requestNs).toFixed(1)}% of the ${requestNs.toFixed(0)} ns of a request`)
}

for (const keys of [10_000, 250_000, 1_000_000]) {
  const bytes = {}
  for (const [name, entrant] of Object.entries(ENTRANTS)) {
    bytes[name] = await withScope(async scope => {
      const call = await scope.worker('dashboard')
      await call('prepare', { ...entrant, max: 1000, policies: POLICIES, maxKeys: keys })
      return call('weighAfter', { keys })
    })
  }
  console.log(`${POLICIES} policies and ${keys} keys: ${((bytes.with - bytes.without) / 1e6).toFixed(1)} MB`)
}
