// `npm run build`. tsc compiles each source file into build/, which tests of internals import. From that comes
// dist/, which is published: CommonJS, since Jest and `module: node16` need it, with ES modules that re-export it.
import { spawnSync } from 'node:child_process'
import { readFileSync, rmSync, writeFileSync } from 'node:fs'
import { fileURLToPath } from 'node:url'
import { bundle } from './bundle.js'
import { writeDashboardAssets } from './dashboard.js'
import { writeDeclarations } from './declarations.js'
import { writeLua } from './lua.js'

const { exports } = JSON.parse(readFileSync('package.json', 'utf8'))

/** The entries are those of `exports` in package.json: `.` is index.ts, and `./name` is lib/name/index.ts. */
const entries = Object.keys(exports).filter(subpath => subpath !== './package.json').map(subpath => subpath === '.'
  ? { name: 'index', module: 'index' }
  : { name: subpath.slice(2), module: `lib/${subpath.slice(2)}/index` })

for (const folder of ['build', 'dist']) rmSync(folder, { recursive: true, force: true })

const tsc = fileURLToPath(import.meta.resolve('typescript/bin/tsc'))
if (spawnSync(process.execPath, [tsc, ...process.argv.slice(2)], { stdio: 'inherit' }).status !== 0) process.exit(1)

writeLua()
await writeDashboardAssets()
await bundle(entries)
writeDeclarations(entries)
writeFileSync('dist/package.json', '{ "type": "commonjs" }\n')
