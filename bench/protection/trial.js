// Fastify before a pool of PostgreSQL connections, under wrk at three times what the pool can serve.
import { execFile } from 'node:child_process'
import { setTimeout as sleep } from 'node:timers/promises'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import { TARGETS } from '../../test/adaptive/scenarios.js'
import { startPostgres } from '../../test/sql/helpers/servers.js'
import { number, table } from '../format.js'
import { withScope } from '../scope.js'

/** The query sleeps, so that the pool is the bottleneck and not the CPU. That also lets all entrants run at once. */
const QUERY_MS = 100
const CONNECTIONS = 12
const MEASURED_SECONDS = 16
const PAUSE_MS = 1000
const SCRIPT = fileURLToPath(new URL('wrk.lua', import.meta.url))

const ADAPTIVE = { max: 200, adaptive: true }
const ENTRANTS = {
  'No limit': {},
  '`max: 15`': { policy: { max: 15 } },
  '`adaptive`': { policy: ADAPTIVE },
  // Each process counts alone, and has about 80 calls in flight.
  'Three processes, `max: 67` each': { policy: { ...ADAPTIVE, max: 67 }, processes: 3 },
  'Three processes, never reaching `max`': { policy: ADAPTIVE, processes: 3 }
}

async function startApp (scope, options) {
  const call = await scope.worker('../protection/server')
  return { call, url: await call('listen', options) }
}

/** Several processes reach the pool through one more, which owns it. */
async function startApps (scope, connection, { policy, processes = 1 }) {
  const database = { connection, connections: CONNECTIONS, ms: QUERY_MS }
  if (processes === 1) return [await startApp(scope, { database, policy })]
  const { url: upstream } = await startApp(scope, { database })
  return Promise.all(Array.from({ length: processes }, () => startApp(scope, { upstream, policy })))
}

async function measure (apps) {
  const clients = Math.round(3 * CONNECTIONS * PAUSE_MS / QUERY_MS / apps.length)
  const seconds = TARGETS.withinSeconds + MEASURED_SECONDS + 1
  const takeTotals = () => Promise.all(apps.map(({ call }) => call('takeTotals')))
  const loads = apps.map(({ url }, seed) =>
    promisify(execFile)('wrk', ['-t1', `-c${clients}`, `-d${seconds}s`, '--timeout', '30s', '-s', SCRIPT, url, '--', PAUSE_MS, seed]))

  async function observe () {
    await sleep(1000 * TARGETS.withinSeconds)
    await takeTotals()
    const startedAt = performance.now()
    await sleep(1000 * MEASURED_SECONDS)
    const totals = await takeTotals()
    const sum = field => totals.reduce((total, own) => total + own[field], 0)
    return { perSecond: 1000 * sum('served') / (performance.now() - startedAt), heldMs: sum('heldMs') / sum('served') }
  }
  return (await Promise.all([observe(), ...loads]))[0]
}

async function run (scope) {
  const { connection } = scope.own(await startPostgres())
  const fleets = await Promise.all(Object.values(ENTRANTS).map(entrant => startApps(scope, connection, entrant)))
  const figures = await Promise.all(fleets.map(measure))
  return Object.keys(ENTRANTS).map((name, index) => ({ name, ...figures[index] }))
}

export const trial = {
  page: 'protecting-a-backend.md',
  programs: ['wrk'],
  run: () => withScope(run),
  report: results => table(['', 'Served/s', 'Latency'],
    results.map(({ name, perSecond, heldMs }) => [name, number(perSecond), `${number(heldMs)} ms`]))
}
