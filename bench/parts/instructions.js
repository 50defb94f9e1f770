// Instructions in place of time. It is slow, but needs no quiet machine.
import { countedRedis, countedWorker } from '../callgrind.js'
import { comparison } from '../comparison.js'
import { algorithms, chosen, plain } from '../entrants.js'
import { ALGORITHMS, FLOOR, HEADERS_ONLY, PEERS, REFUSAL_ONLY } from '../names.js'
import { REDIS_SERVER } from '../page.js'
import { takeTurns } from '../rounds.js'
import { withScope } from '../scope.js'
import { admissionRows, admissions, refusalRows, refusals } from './memory.js'

const REQUESTS_IN_NODE = 10_000
const CLIENTS_ON_REDIS = 500
const REQUESTS_ON_REDIS = 2000
const BATCH = 20

const eachOnce = (entrants, count) =>
  takeTurns(entrants, { rounds: 1, roundsPerProcess: 1 }, async options => () => withScope(scope => count(options, scope)))

const inNode = (entrants, baseline, shared) => settings => eachOnce({ ...plain(baseline), ...chosen(entrants, settings) }, async (options, scope) => {
  const { call, during } = await countedWorker(scope, 'requests')
  await call('prepare', { ...options, ...shared, warmUpRounds: 4 })
  return { instructions: await during(() => call('send', { count: REQUESTS_IN_NODE })) / REQUESTS_IN_NODE }
})

// Setting the overrides would take minutes under valgrind.
const { overrides, ...quickToStart } = admissions

export const instructions = comparison({
  admissions: { run: inNode(quickToStart, HEADERS_ONLY), rows: admissionRows('instructions') },
  refusals: { run: inNode(refusals, REFUSAL_ONLY, { max: 1 }), rows: refusalRows('instructions') }
}, { programs: ['valgrind'] })

async function inRedis (options, scope) {
  const { url, during } = await countedRedis(scope)
  const call = await scope.worker('requests')
  await call('prepare', { ...options, redisUrl: url, clients: CLIENTS_ON_REDIS, warmUpRounds: 0 })
  const count = async together => await during(() => call('send', { count: REQUESTS_ON_REDIS, together })) / REQUESTS_ON_REDIS
  return { batched: await count(BATCH), lone: await count(1) }
}

export const redisInstructions = comparison({
  script: {
    run: settings => eachOnce(chosen({ ...plain(...PEERS, FLOOR), ...algorithms }, settings), inRedis),
    rows: [
      ...ALGORITHMS.map(own => ({ what: `${own}, ${BATCH} requests at once`, own, field: 'batched' })),
      { what: 'fixed-window, a lone request', own: 'fixed-window', field: 'lone' }
    ]
  }
}, { programs: ['valgrind', REDIS_SERVER] })
