// Run by `npm run verify`: the tests need a real redis-server and a real twemproxy, and are never skipped without them.
import { spawnSync } from 'node:child_process'
import { delimiter } from 'node:path'

// One source that cannot be reached must not stop the install from the others.
const aptGet = name => `apt-get update; DEBIAN_FRONTEND=noninteractive apt-get install -y ${name}`

/** By program, and then by package manager. */
const INSTALLERS = {
  'redis-server': { 'apt-get': aptGet('redis-server'), dnf: 'dnf install -y redis', apk: 'apk add redis', brew: 'brew install redis' },
  nutcracker: { 'apt-get': aptGet('nutcracker'), dnf: 'dnf install -y nutcracker', brew: 'brew install nutcracker' }
}

const env = { ...process.env, PATH: `${process.env.PATH}${delimiter}/usr/sbin` }
const exists = program => spawnSync(program, ['--version'], { env }).error === undefined

function stop (message) {
  console.error(message)
  process.exit(1)
}

function install (program) {
  if (exists(program)) return
  const manager = Object.keys(INSTALLERS[program]).find(exists)
  if (manager === undefined) stop(`The tests need ${program} on PATH. On Debian or Ubuntu: sudo apt-get install ${program}`)

  const command = INSTALLERS[program][manager]
  const asRoot = manager !== 'brew' && process.getuid() !== 0
  console.log(`No ${program} on PATH, so installing it: ${command}`)
  const [shell, ...args] = [...asRoot ? ['sudo', '--non-interactive'] : [], 'sh', '-c', command]
  spawnSync(shell, args, { stdio: 'inherit' })
  if (!exists(program)) stop(`That did not work. Run this, then try again:\n  ${asRoot ? 'sudo ' : ''}sh -c '${command}'`)
}

const { REDIS_SERVER } = process.env
if (!REDIS_SERVER) install('redis-server')
else if (!exists(REDIS_SERVER)) stop(`REDIS_SERVER is ${REDIS_SERVER}, which cannot be run.`)
install('nutcracker')
