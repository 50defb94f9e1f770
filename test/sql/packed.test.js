// Both stores as users get them: from the tarball, in a project of its own.
import { readFileSync, symlinkSync } from 'node:fs'
import { join } from 'node:path'
import tap from 'tap'
import { installPacked } from '../helpers/packed.js'
import { ROOT } from '../helpers/pages.js'
import { hasNodeSqlite, PATIENT } from './helpers/databases.js'
import { startPostgres } from './helpers/servers.js'

const server = await startPostgres()
tap.teardown(server.stop)
const { project, run, write } = await installPacked(tap)

const IMPORTS = {
  Fastify: 'fastify',
  limiter: 'fastify-limiter',
  '{ SqliteStore }': 'fastify-limiter/sqlite',
  '{ PostgresStore }': 'fastify-limiter/postgres',
  pg: 'pg',
  ...!hasNodeSqlite && { Database: 'better-sqlite3' }
}

/** Prints the statuses of two requests on each store, under a limit of three. */
const PROGRAM = `
async function main () {
  const timeout = '${PATIENT}'
  const pool = new pg.Pool(${JSON.stringify(server.connection)})
  const file = ${hasNodeSqlite ? "{ path: 'limits.db' }" : "{ database: new Database('limits.db') }"}
  for (const store of [new SqliteStore({ ...file, timeout }), new PostgresStore({ pool, timeout })]) {
    const app = Fastify().register(limiter, { max: 3, timeWindow: '1 day', store }).get('/', async () => 'hello')
    console.log((await app.inject('/')).statusCode, (await app.inject('/')).statusCode)
    await app.close()
  }
  await pool.end()
}
main()`

tap.test('the main entry loads neither store, and the stores load no driver', async t => {
  const loadedBy = async entry => JSON.parse(await run(process.execPath, ['-p', `require('${entry}'); JSON.stringify(Object.keys(require.cache))`]))
  const hasSql = files => files.some(file => /BEGIN IMMEDIATE|pg_advisory_xact_lock/.test(readFileSync(file, 'utf8')))
  t.notOk(hasSql(await loadedBy('fastify-limiter')))
  // No driver is installed yet.
  for (const entry of ['sqlite', 'postgres']) t.ok(hasSql(await loadedBy(`fastify-limiter/${entry}`)))
})

tap.test('an ES module counts on both, and CommonJS goes on from its counts', async t => {
  for (const name of ['pg', 'better-sqlite3']) symlinkSync(join(ROOT, 'node_modules', name), join(project, 'node_modules', name))
  write('app.mjs', Object.entries(IMPORTS).map(([name, from]) => `import ${name} from '${from}'\n`).join('') + PROGRAM)
  write('app.cjs', Object.entries(IMPORTS).map(([name, from]) => `const ${name} = require('${from}')\n`).join('') + PROGRAM)
  t.equal(await run(process.execPath, ['app.mjs']), '200 200\n200 200\n')
  t.equal(await run(process.execPath, ['app.cjs']), '200 429\n200 429\n')
})
