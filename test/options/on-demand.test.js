// The bundle loads the code for shared stores, queues, overrides and adaptive limits at its first use.
import { execFile } from 'node:child_process'
import { promisify } from 'node:util'
import tap from 'tap'

async function evaluate (code) {
  const { stdout } = await promisify(execFile)(process.execPath, ['--eval', code], { cwd: import.meta.dirname })
  return JSON.parse(stdout)
}

const filesLoadedBy = options => evaluate(`
  const app = require('fastify')()
  app.register(require('fastify-limiter'), ${JSON.stringify(options)})
  app.get('/', async () => 'ok')
  app.inject('/').then(() => app.inject('/')).then(() => app.limiter.tryAcquire('default', 'key')).then(() => app.close())
    .then(() => console.log(JSON.stringify(Object.keys(require.cache))))`)

tap.test('a simple app in memory loads none of it', async t => {
  const isOnDemand = path => /on-demand\.js|sorted-btree|cluster-key-slot|levenshtein/.test(path)
  for (const options of [{ max: 1 }, { algorithm: 'concurrency', max: 1 }]) {
    t.strictSame((await filesLoadedBy(options)).filter(isOnDemand), [])
  }
  t.ok((await filesLoadedBy({ overrides: true })).some(isOnDemand))
})

tap.test('it shares its classes with the rest, even if the module cache was emptied in between', async t => {
  t.equal(await evaluate(`
    const { createLimiter, createStore } = require('fastify-limiter')
    for (const path of Object.keys(require.cache)) delete require.cache[path]
    const store = createStore({ update: (keys, change) => { change(keys.map(() => null)) } })
    createLimiter({ store, policies: { api: { max: 1, timeWindow: 1000 } } }).tryAcquire('api', 'key').then(({ degraded }) =>
      console.log(!degraded && !Object.keys(require.cache).some(path => path.endsWith('dist/core.js'))))`), true)
})
