// Run by `npm run verify`: installs the servers and the native addon that the tests need, where they are missing.
import { spawnSync } from 'node:child_process'

await import('../test/helpers/install-redis.js')
await import('../test/sql/helpers/install.js')

// `npm run setup` skips install scripts, since compiling this takes minutes and `npm start` does not need it.
const hasSqlite = process.getBuiltinModule('node:sqlite') !== undefined ||
  spawnSync(process.execPath, ['--eval', "require('better-sqlite3')(':memory:')"]).status === 0
if (!hasSqlite) {
  console.log('Compiling better-sqlite3...')
  process.exitCode = spawnSync('npm rebuild better-sqlite3 --loglevel=error', { shell: true, stdio: 'inherit' }).status ?? 1
}
