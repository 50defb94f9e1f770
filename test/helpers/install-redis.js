// Run by `npm run verify`: the tests need a real redis-server, and are never skipped without one.
import { spawnSync } from 'node:child_process'

const INSTALLERS = {
  'apt-get': 'apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y redis-server',
  dnf: 'dnf install -y redis',
  apk: 'apk add redis',
  brew: 'brew install redis'
}

const exists = program => spawnSync(program, ['--version']).error === undefined
const server = process.env.REDIS_SERVER ?? 'redis-server'

function stop (message) {
  console.error(message)
  process.exit(1)
}

if (!exists(server)) {
  if (process.env.REDIS_SERVER) stop(`REDIS_SERVER is ${server}, which cannot be run.`)
  const manager = Object.keys(INSTALLERS).find(exists)
  if (manager === undefined) stop('The tests need redis-server 7 or later on PATH. On Debian or Ubuntu: sudo apt-get install redis-server')

  const asRoot = manager !== 'brew' && process.getuid() !== 0
  console.log(`No redis-server on PATH, so installing it: ${INSTALLERS[manager]}`)
  const [program, ...args] = [...asRoot ? ['sudo', '--non-interactive'] : [], 'sh', '-c', INSTALLERS[manager]]
  spawnSync(program, args, { stdio: 'inherit' })
  if (!exists(server)) stop(`That did not work. Run this, then try again:\n  ${asRoot ? 'sudo ' : ''}sh -c '${INSTALLERS[manager]}'`)
}
