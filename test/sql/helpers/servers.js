// A throwaway PostgreSQL or PgBouncer on a free loopback port.
import { execFile, execFileSync, spawn } from 'node:child_process'
import { once } from 'node:events'
import { chownSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { promisify } from 'node:util'
import { freePort, HOST } from '../../helpers/redis-server.js'
import { pgbouncerProgram, postgresFolder } from './programs.js'

const INSTALL = 'Run: node test/sql/helpers/install.js'
/** Needs a password. Every other user is trusted. */
export const GUARDED_USER = 'guarded'

/** Neither server runs as root, and no file is read-only to root. */
export function unprivileged () {
  if (process.getuid?.() !== 0) return undefined
  const id = flag => Number(execFileSync('id', [flag, 'nobody']))
  return { uid: id('-u'), gid: id('-g') }
}

function newHome () {
  const account = unprivileged()
  const cwd = mkdtempSync(join(tmpdir(), 'fastify-limiter-'))
  if (account) chownSync(cwd, account.uid, account.gid)
  return { ...account, cwd }
}

/** `command(port)` gives the program and its arguments. `ready` matches its log once it serves. */
async function serve (home, command, ready) {
  let child, port
  const killAtExit = () => child.kill('SIGQUIT')

  async function start () {
    const [program, ...args] = command(port)
    child = spawn(program, args, { ...home, stdio: ['ignore', 'ignore', 'pipe'] })
    let log = ''
    await new Promise((resolve, reject) => {
      child.on('error', reject).on('close', () => reject(new Error(`${program} did not start:\n${log}`)))
      child.stderr.on('data', function read (chunk) {
        log += chunk
        if (!ready.test(log)) return
        child.stderr.off('data', read).resume()
        resolve()
      })
    })
  }

  /** Cuts off its clients, and keeps its data. */
  async function halt (signal = 'SIGINT') {
    if (child.kill(signal)) await once(child, 'exit')
  }

  process.on('exit', killAtExit)
  // Another test may take a free port before the server does.
  for (let triesLeft = 3, isUp = false; !isUp; triesLeft--) {
    port = await freePort()
    isUp = await start().then(() => true, error => { if (triesLeft === 0) throw error })
  }
  return {
    port,
    /** Options for a pg.Pool. */
    connection: { host: HOST, port, user: 'limiter', database: 'postgres' },
    log: () => child.stderr,
    start,
    halt,
    async stop () {
      await halt('SIGQUIT')
      process.off('exit', killAtExit)
      rmSync(home.cwd, { recursive: true, force: true })
    }
  }
}

/** Without `fsync` it is quicker, and loses data only in a power cut. */
export async function startPostgres ({ fsync = false } = {}) {
  const folder = postgresFolder()
  if (folder === undefined) throw new Error(`This needs the PostgreSQL server. ${INSTALL}`)
  const home = newHome()
  await promisify(execFile)(join(folder, 'initdb'), ['-D', home.cwd, '--username=limiter', '--auth=trust', '--locale=C', '--encoding=UTF8', '--no-sync'], home)
  writeFileSync(join(home.cwd, 'pg_hba.conf'), `host all ${GUARDED_USER} ${HOST}/32 scram-sha-256\nhost all all ${HOST}/32 trust\n`)
  const command = port => [join(folder, 'postgres'), '-D', home.cwd, '-h', HOST, '-p', port, '-k', '', '-c', `fsync=${fsync}`]
  return serve(home, command, /ready to accept connections/)
}

/** In transaction mode, with so few connections to the server that its clients must share them. */
export function startPgBouncer (postgres) {
  const program = pgbouncerProgram()
  if (program === undefined) throw new Error(`This needs PgBouncer. ${INSTALL}`)
  const home = newHome()
  writeFileSync(join(home.cwd, 'users.txt'), '"limiter" ""\n')
  return serve(home, port => {
    writeFileSync(join(home.cwd, 'pgbouncer.ini'), [
      '[databases]', `* = host=${HOST} port=${postgres.port}`,
      '[pgbouncer]', `listen_addr = ${HOST}`, `listen_port = ${port}`, 'unix_socket_dir =', 'auth_type = trust', 'auth_file = users.txt',
      'pool_mode = transaction', 'default_pool_size = 3', 'server_round_robin = 1', ''
    ].join('\n'))
    return [program, 'pgbouncer.ini']
  }, /process up/)
}
