// Run by `npm run verify`: the SQL tests need a real PostgreSQL and PgBouncer, and are never skipped without them.
import { spawnSync } from 'node:child_process'
import { pgbouncerProgram, postgresFolder } from './programs.js'

const INSTALLERS = {
  // One source that cannot be reached must not stop the install from the others.
  'apt-get': 'apt-get update; DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends postgresql pgbouncer',
  dnf: 'dnf install -y postgresql-server pgbouncer',
  apk: 'apk add postgresql pgbouncer',
  brew: 'brew install postgresql@17 pgbouncer && brew link postgresql@17'
}

const isInstalled = () => postgresFolder() !== undefined && pgbouncerProgram() !== undefined

function stop (message) {
  console.error(message)
  process.exit(1)
}

if (process.env.POSTGRES_BIN && postgresFolder() === undefined) stop(`POSTGRES_BIN is ${process.env.POSTGRES_BIN}, which lacks postgres or initdb.`)

if (!isInstalled()) {
  const manager = Object.keys(INSTALLERS).find(program => spawnSync(program, ['--version']).error === undefined)
  if (manager === undefined) stop('The tests need the PostgreSQL server and PgBouncer on PATH.')

  const asRoot = manager !== 'brew' && process.getuid() !== 0
  console.log(`PostgreSQL or PgBouncer is missing, so installing them: ${INSTALLERS[manager]}`)
  const [program, ...args] = [...asRoot ? ['sudo', '--non-interactive'] : [], 'sh', '-c', INSTALLERS[manager]]
  spawnSync(program, args, { stdio: 'inherit' })
  if (!isInstalled()) stop(`That did not work. Run this, then try again:\n  ${asRoot ? 'sudo ' : ''}sh -c '${INSTALLERS[manager]}'`)
}
