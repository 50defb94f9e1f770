// Compiles better-sqlite3 where Node has no SQLite of its own.
import { spawnSync } from 'node:child_process'

// `npm run setup` skips install scripts, since compiling this takes minutes and `npm start` does not need it.
const hasSqlite = process.getBuiltinModule('node:sqlite') !== undefined ||
  spawnSync(process.execPath, ['--eval', "require('better-sqlite3')(':memory:')"]).status === 0
if (!hasSqlite) {
  console.log('Compiling better-sqlite3...')
  process.exitCode = spawnSync('npm rebuild better-sqlite3 --loglevel=error', { shell: true, stdio: 'inherit' }).status ?? 1
}
