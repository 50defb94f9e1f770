// A throwaway PostgreSQL for the test, on a free loopback port. POSTGRES_BIN names the folder of its programs.
import { execFileSync, spawn } from 'node:child_process'
import { once } from 'node:events'
import { chownSync, existsSync, mkdtempSync, readdirSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { delimiter, join } from 'node:path'
import { freePort, HOST } from '../../test/helpers/redis-server.js'

const DEBIAN_VERSIONS = '/usr/lib/postgresql'

function findPrograms () {
  const debian = existsSync(DEBIAN_VERSIONS) ? readdirSync(DEBIAN_VERSIONS).sort((a, b) => b - a).map(version => join(DEBIAN_VERSIONS, version, 'bin')) : []
  const folders = process.env.POSTGRES_BIN ? [process.env.POSTGRES_BIN] : [...debian, ...process.env.PATH.split(delimiter)]
  const found = folders.find(folder => existsSync(join(folder, 'postgres')) && existsSync(join(folder, 'initdb')))
  if (found === undefined) throw new Error('This test needs the PostgreSQL server. On Debian or Ubuntu: sudo apt-get install postgresql')
  return found
}

/** PostgreSQL refuses to run as root. */
function serverAccount () {
  if (process.getuid?.() !== 0) return undefined
  const id = flag => Number(execFileSync('id', [flag, 'nobody']))
  return { uid: id('-u'), gid: id('-g') }
}

export async function startPostgres () {
  const programs = findPrograms()
  const account = serverAccount()
  const directory = mkdtempSync(join(tmpdir(), 'fastify-limiter-'))
  if (account) chownSync(directory, account.uid, account.gid)
  const options = { ...account, cwd: directory, stdio: ['ignore', 'ignore', 'pipe'] }
  const port = await freePort()
  let child
  process.on('exit', () => child?.kill('SIGQUIT'))

  async function start () {
    child = spawn(join(programs, 'postgres'), ['-D', directory, '-h', HOST, '-p', port, '-k', '', '-F'], options)
    let log = ''
    await new Promise((resolve, reject) => {
      child.on('error', reject).on('exit', () => reject(new Error(`PostgreSQL did not start:\n${log}`)))
      child.stderr.on('data', chunk => {
        log += chunk
        if (log.includes('ready to accept connections')) resolve()
      })
    })
  }

  /** Cuts off its clients, and keeps its data. */
  async function halt () {
    if (child.kill('SIGINT')) await once(child, 'exit')
  }

  execFileSync(join(programs, 'initdb'), ['-D', directory, '--username=limiter', '--auth=trust', '--locale=C', '--encoding=UTF8', '--no-sync'], options)
  await start()
  return {
    url: `postgres://limiter@${HOST}:${port}/postgres`,
    start,
    halt,
    async stop () {
      await halt()
      rmSync(directory, { recursive: true, force: true })
    }
  }
}
