import { join } from 'node:path'
import { build } from 'esbuild'
import { publint } from 'publint'
import tap from 'tap'
import { ENTRIES, installPacked, tool } from '../helpers/packed.js'

const { project, installed, paths, run, write } = await installPacked(tap)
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

tap.test('the tarball holds the build, the manual and the examples, and nothing else', async t => {
  t.strictSame(paths.filter(path => !/^((dist|docs|examples)\/.*|README\.md|CHANGELOG\.md|LICENSE|package\.json)$/.test(path)), [])
  for (const path of ['dist/typebox.LICENSE', 'examples/tour.js']) t.ok(paths.includes(path), path)
})

tap.test('publint finds nothing', async t => {
  const { messages } = await publint({ pkgDir: installed, pack: false, level: 'warning' })
  t.strictSame(messages, [])
})

tap.test('it works through import', async t => {
  const { names, found } = await evaluate('module', `
    import Fastify from 'fastify'
    import limiter, * as everything from 'fastify-limiter'
    import { MemoryStore } from 'fastify-limiter'
    ${LIMITED_APP}
    console.log(JSON.stringify({ names: Object.keys(everything), found: [await statuses(limiter), await statuses(import('fastify-limiter'))] }))`)
  t.strictSame(names, [...EXPORTS, 'default'].sort())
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

tap.test('fastify-limiter/compat works both ways, with the stores of the main entry', async t => {
  for (const [type, load] of [['module', 'await import'], ['commonjs', 'require']]) {
    const { names, found } = await evaluate(type, `
      const Fastify = (${load}('fastify')).default
      const { MemoryStore } = ${load}('fastify-limiter')
      const compat = ${load}('fastify-limiter/compat')
      ${LIMITED_APP}
      Promise.all([compat, compat.default, compat.fastifyRateLimit].map(statuses))
        .then(found => console.log(JSON.stringify({ names: Object.keys(compat), found })))`)
    t.strictSame(['default', 'fastifyRateLimit', 'normalizeIP'].filter(name => !names.includes(name)), [], type)
    t.strictSame(found, [[200, 429], [200, 429], [200, 429]], type)
  }
})

tap.test('the dashboard serves its page and its figures, both ways', async t => {
  for (const [type, load] of [['module', 'await import'], ['commonjs', 'require']]) {
    const bodies = await evaluate(type, `
      const app = (${load}('fastify')).default()
      app.register(${load}('fastify-limiter')).register(${load}('fastify-limiter/dashboard'), { authorize: () => true })
      Promise.all(['/', '/api/overview'].map(url => app.inject(url))).then(all => console.log(JSON.stringify(all.map(({ body }) => body))))`)
    t.match(bodies, [/<script type="module">.{1000}/s, '"store":"up"'], type)
  }
})

tap.test('the entries share their classes, which keep their names', async t => {
  const names = await evaluate('module', `
    import { createRequire } from 'node:module'
    import { storeConformance } from 'fastify-limiter/testing'
    const { MemoryStore, RateLimitError, RedisStore } = createRequire(import.meta.url)('fastify-limiter')
    const store = new MemoryStore()
    await storeConformance(() => store)[0].run()
    console.log(JSON.stringify([MemoryStore.name, RateLimitError.name, RedisStore.name]))`)
  t.strictSame(names, ['MemoryStore', 'RateLimitError', 'RedisStore'])
})

tap.test('the main entry loads no other entry', async t => {
  const loaded = await evaluate('commonjs', "require('fastify-limiter'); console.log(JSON.stringify(Object.keys(require.cache)))")
  t.strictSame(loaded.filter(path => path.includes('/fastify-limiter/dist/')).map(path => path.split('/').at(-1)), ['index.js', 'core.js'])
})

tap.test('a stack trace names the TypeScript source', async t => {
  const script = "try { require('fastify-limiter').createLimiter({ policies: 1 }) } catch (error) { console.log(error.stack) }"
  t.match(await run(process.execPath, ['--enable-source-maps', '--eval', script]), /fastify-limiter\/lib\/[\w/-]+\.ts:\d+/)
})

tap.test("a user's fake timers do not stop a store's timeout", async t => {
  const degraded = await evaluate('commonjs', `
    const { createLimiter, createStore } = require('fastify-limiter')
    setTimeout(() => process.exit(1), 10_000)
    const { mock } = require('node:test')
    mock.timers.enable({ apis: ['setTimeout', 'setImmediate'] })
    const store = createStore({ update: () => new Promise(() => {}) }, { timeout: 10 })
    createLimiter({ store, policies: { api: { max: 1, timeWindow: 1000 } } }).acquire('api', 'key').then(result => {
      console.log(result.degraded)
      process.exit()
    })`)
  t.equal(degraded, true)
})

tap.test('it works in Jest', async t => {
  write('app.test.js', `
    const Fastify = require('fastify')
    const limiter = require('fastify-limiter')
    const { MemoryStore } = limiter
    ${LIMITED_APP}
    test('limits', async () => expect(await statuses(limiter)).toEqual([200, 429]), 60_000)
    test.each(${JSON.stringify(ENTRIES)})('%s loads', entry => { require(entry) })`)
  await t.resolves(run(tool('jest'), ['--no-watchman', '--cacheDirectory', join(project, 'jest-cache')]))
})

tap.test('it works in an app that esbuild has bundled and minified', async t => {
  write('app.mjs', `
    import Fastify from 'fastify'
    import limiter, { MemoryStore } from 'fastify-limiter'
    ${LIMITED_APP}
    Promise.all([limiter, import('fastify-limiter'), require('fastify-limiter')].map(statuses)).then(found => console.log(JSON.stringify(found)))`)
  const outfile = join(project, 'bundled.cjs')
  await build({ entryPoints: [join(project, 'app.mjs')], outfile, bundle: true, minify: true, platform: 'node', logLevel: 'error' })
  t.strictSame(JSON.parse(await run(process.execPath, [outfile])), [[200, 429], [200, 429], [200, 429]])
})
