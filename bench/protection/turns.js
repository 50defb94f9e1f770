// How long the only waiter of a quiet process waits for a key that two other processes flood.
import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { startPostgres } from '../../test/sql/helpers/servers.js'
import { table } from '../format.js'
import { REDIS_SERVER } from '../page.js'
import { withScope } from '../scope.js'
import { median } from '../statistics.js'

const WARM_UP_MS = 1000
const MEASURED_MS = 5000
const PROCESSES = [{ callers: 1, pauseMs: 150 }, { callers: 20 }, { callers: 20 }]

const PLACES = {
  Redis: async scope => ({ redisUrl: (await scope.redis()).url }),
  SQLite (scope) {
    const folder = mkdtempSync(join(tmpdir(), 'fastify-limiter-bench-'))
    scope.own({ stop: () => rmSync(folder, { recursive: true, force: true }) })
    return { path: join(folder, 'limits.db'), ownHandle: !process.getBuiltinModule('node:sqlite') }
  },
  PostgreSQL: async scope => ({ connection: scope.own(await startPostgres()).connection })
}

const slots = max => ({
  policy: { algorithm: 'concurrency', max },
  holdMs: 20,
  useOf: calls => calls.reduce((sum, { startedAt, endedAt }) => sum + endedAt - startedAt, 0) / (max * MEASURED_MS)
})

const QUOTAS = {
  'One slot, held 20 ms': slots(1),
  'Four slots, held 20 ms': slots(4),
  '10 in a window of 100 ms': { policy: { max: 10, timeWindow: 100 }, useOf: calls => calls.length / (10 * MEASURED_MS / 100) }
}

const measure = (newPlace, { policy, holdMs, useOf }) => withScope(async scope => {
  const place = await newPlace(scope)
  const workers = await Promise.all(PROCESSES.map(() => scope.worker('../protection/contender')))
  await Promise.all(workers.map(worker => worker('open', { place, policy })))
  const from = Date.now() + WARM_UP_MS
  const until = from + MEASURED_MS
  const calls = await Promise.all(workers.map((worker, index) => worker('call', { ...PROCESSES[index], holdMs, until })))
  const waits = calls[0].map(({ waitMs }) => waitMs)
  const use = useOf(calls.flat().filter(({ startedAt }) => startedAt >= from && startedAt < until))
  return `${Math.round(median(waits))} ms, at most ${Math.max(...waits)}; ${Math.min(100, Math.floor(100 * use))}% used`
})

async function run ({ only }) {
  const rows = []
  for (const [store, newPlace] of Object.entries(PLACES).filter(([store]) => only.test(store))) {
    const row = [store]
    for (const quota of Object.values(QUOTAS)) row.push(await measure(newPlace, quota))
    rows.push(row)
  }
  return rows
}

export const turns = {
  programs: [REDIS_SERVER],
  run,
  report: rows => table(["The quiet process's median wait", ...Object.keys(QUOTAS)], rows)
}
