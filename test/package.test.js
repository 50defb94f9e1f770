// The package as users get it: packed, unpacked beside its declared dependencies alone, and loaded.
import { execFile } from 'node:child_process'
import { cpSync, mkdirSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { basename, join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import { publint } from 'publint'
import tap from 'tap'

const root = fileURLToPath(new URL('..', import.meta.url))
const manifest = JSON.parse(readFileSync(join(root, 'package.json'), 'utf8'))
const scratch = mkdtempSync(join(tmpdir(), 'fastify-limiter-'))
tap.teardown(() => rmSync(scratch, { recursive: true, force: true }))

// Without NODE_OPTIONS, so that the test runner's loaders do not help.
const run = async (program, args, cwd = scratch) =>
  (await promisify(execFile)(program, args, { cwd, env: { ...process.env, NODE_OPTIONS: '' } })).stdout

// From a copy without `prepare`, which npm runs even with --ignore-scripts, and which would rewrite dist under other tests.
const source = join(scratch, 'source')
cpSync(root, source, { recursive: true, filter: path => !['node_modules', '.git', '.tap'].includes(basename(path)) })
writeFileSync(join(source, 'package.json'), JSON.stringify({ ...manifest, scripts: {} }))
const [packed] = JSON.parse(await run('npm', ['pack', '--json', '--offline', '--no-update-notifier', '--pack-destination', scratch], source))
const tarball = join(scratch, packed.filename)

const installed = join(scratch, 'node_modules', manifest.name)
mkdirSync(installed, { recursive: true })
await run('tar', ['-xzf', tarball, '--strip-components=1', '-C', installed])
for (const name of Object.keys({ ...manifest.dependencies, ...manifest.peerDependencies })) {
  mkdirSync(join(scratch, 'node_modules', name, '..'), { recursive: true })
  symlinkSync(join(root, 'node_modules', name), join(scratch, 'node_modules', name))
}

const evaluate = async (type, code) => JSON.parse(await run(process.execPath, [`--input-type=${type}`, '--eval', code]))

const EXPORTS = ['MemoryStore', 'RateLimitError', 'RedisStore', 'createLimiter', 'createStore', 'normalizeIP']

const LIMITED_APP = `
  async function statuses (plugin) {
    const app = Fastify()
    app.register(plugin, { max: 1, store: new MemoryStore() })
    app.get('/', async () => 'ok')
    const url = await app.listen({ host: '127.0.0.1', port: 0 })
    const found = [(await fetch(url)).status, (await fetch(url)).status]
    await app.close()
    return found
  }`

tap.test('the tarball holds the build and the manual, and nothing else', async t => {
  const strays = packed.files.map(({ path }) => path).filter(path => !/^(dist\/.*\.(js|d\.ts)|docs\/.*|README\.md|LICENSE|package\.json)$/.test(path))
  t.strictSame(strays, [])
})

tap.test('it works through import', async t => {
  const { names, found } = await evaluate('module', `
    import Fastify from 'fastify'
    import limiter, * as everything from 'fastify-limiter'
    import { MemoryStore } from 'fastify-limiter'
    ${LIMITED_APP}
    console.log(JSON.stringify({ names: Object.keys(everything), found: [await statuses(limiter), await statuses(import('fastify-limiter'))] }))`)
  t.strictSame(names, [...EXPORTS, 'default', 'module.exports'].sort())
  t.strictSame(found, [[200, 429], [200, 429]])
})

tap.test('it works through require, which gives the plugin with the same exports on it', async t => {
  const { shared, found } = await evaluate('commonjs', `
    const Fastify = require('fastify')
    const limiter = require('fastify-limiter')
    const { MemoryStore } = limiter
    ${LIMITED_APP}
    import('fastify-limiter').then(async everything => console.log(JSON.stringify({
      shared: Object.keys(everything).filter(name => limiter[name] === everything[name]),
      found: await statuses(limiter)
    })))`)
  t.strictSame(shared, [...EXPORTS, 'default'].sort())
  t.strictSame(found, [200, 429])
})

tap.test('fastify-limiter/testing loads both ways', async t => {
  for (const [type, load] of [['module', 'await import'], ['commonjs', 'require']]) {
    t.strictSame(await evaluate(type, `console.log(JSON.stringify(Object.keys(${load}('fastify-limiter/testing'))))`), ['storeConformance'])
  }
})

tap.test('publint finds nothing', async t => {
  const { messages } = await publint({ pkgDir: installed, pack: false, level: 'warning' })
  t.strictSame(messages, [])
})

tap.test('the types resolve for every kind of consumer', async t => {
  await t.resolves(run(join(root, 'node_modules', '.bin', 'attw'), [tarball, '--profile', 'esm-only', '--no-definitely-typed']))
})
