// The SQL stores over real HTTP: wrk, the app and PostgreSQL each in processes of their own.
import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { hasNodeSqlite, newDatabase, query } from '../../test/sql/helpers/databases.js'
import { startPostgres } from '../../test/sql/helpers/servers.js'
import { number, table, times } from '../format.js'
import { FLEXIBLE } from '../names.js'
import { takeTurns } from '../rounds.js'
import { column, median, medianRatio } from '../statistics.js'
import { load } from '../wrk.js'
import { CLIENTS, expiredRows, fill } from './rows.js'

const WARM_UP_SECONDS = 2
const SMALL = '100,000 rows'

const sizesOf = database => ({
  [`${database}, ${SMALL}`]: { database, rows: 100_000 },
  [`${database}, 1,000,000 rows`]: { database, rows: 1_000_000 },
  [`${database}, 1,000,000 rows, while expired ones go`]: { database, rows: 1_000_000, expired: true }
})

/** The entrants of a group take turns, and each is set against the first. */
const GROUPS = [
  { memory: {}, SQLite: { database: 'SQLite' } },
  { [FLEXIBLE]: { database: 'PostgreSQL', flexible: true }, PostgreSQL: { database: 'PostgreSQL' } },
  {
    [`${FLEXIBLE}, one key`]: { database: 'PostgreSQL', flexible: true, clients: 1 },
    'PostgreSQL, one key': { database: 'PostgreSQL', clients: 1 }
  },
  sizesOf('SQLite'),
  sizesOf('PostgreSQL')
]

/** Gives the function that measures one round. */
async function start ({ place, flexible, rows, expired, clients = CLIENTS, seconds }, scope) {
  if (rows !== undefined) await fill(place, { rows, expired })
  const server = await scope.worker('../sql/server')
  const { url, pid } = await server('listen', { place, flexible, scattered: rows !== undefined })
  await load(url, { clients, seconds: WARM_UP_SECONDS })
  // Between its rounds an app is frozen, so that its sweeping does not slow the others.
  process.kill(pid, 'SIGSTOP')

  return async () => {
    const expiredBefore = expired && await expiredRows(place)
    process.kill(pid, 'SIGCONT')
    const cpuBefore = await server('cpuMicroseconds')
    const { requests, microseconds, refused, failed } = await load(url, { clients, seconds })
    const cpuUs = (await server('cpuMicroseconds') - cpuBefore) / requests
    process.kill(pid, 'SIGSTOP')
    if (requests === 0 || refused > 0 || failed > 0) throw new Error(`${refused} of ${requests} refused, ${failed} failed`)
    const removed = expired ? expiredBefore - await expiredRows(place) : undefined
    if (removed === 0) throw new Error('no expired row was removed')
    return { perSecond: requests / microseconds * 1e6, cpuUs, ...expired && { removedPerSecond: removed / microseconds * 1e6 } }
  }
}

async function run ({ rounds, seconds, only }) {
  // As it comes: each commit waits for the disk, for both contenders.
  const postgres = await startPostgres({ fsync: true })
  const folder = mkdtempSync(join(tmpdir(), 'fastify-limiter-bench-'))
  let files = 0
  const newPlace = {
    SQLite: () => ({ path: join(folder, `${files++}.db`) }),
    PostgreSQL: async () => ({ connection: await newDatabase(postgres) })
  }
  try {
    const groups = []
    for (const entrants of GROUPS.filter(group => Object.keys(group).some(name => only.test(name)))) {
      groups.push(await takeTurns(entrants, { rounds, roundsPerProcess: rounds }, async (options, scope) =>
        start({ ...options, seconds, place: await newPlace[options.database]?.() }, scope)))
    }
    const [{ server_version: version }] = await query(postgres, 'SHOW server_version')
    return { groups, drivers: `SQLite through ${hasNodeSqlite ? 'node:sqlite' : 'better-sqlite3'}, PostgreSQL ${version.split(' ')[0]}` }
  } finally {
    await postgres.stop()
    rmSync(folder, { recursive: true, force: true })
  }
}

function report ({ groups, drivers }) {
  const figure = (samples, field) => samples[0][field] === undefined ? '' : number(median(column(samples, field)))
  const rows = groups.flatMap(group => {
    const [[baseName, base], ...others] = Object.entries(group)
    return others.map(([name, samples]) => [
      name, figure(samples, 'perSecond'), `${baseName}: ${figure(base, 'perSecond')}`, times(medianRatio(samples, base, 'perSecond')),
      `${figure(samples, 'cpuUs')} against ${figure(base, 'cpuUs')}`, figure(samples, 'removedPerSecond')
    ])
  })
  return table([drivers, 'Requests a second', 'Against', 'Ratio', "The app's CPU, µs a request", 'Rows removed a second'], rows)
}

export const part = { title: 'On SQL', page: 'performance.md', rounds: 4, run, report }
