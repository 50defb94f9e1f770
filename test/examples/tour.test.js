import tap from 'tap'
import { algorithms } from '#lib/algorithms/registry.js'
import { startRedis, until } from '../helpers/redis-server.js'
import { runExample } from './run-example.js'

const names = Object.keys(algorithms)

async function tour (t, env) {
  const { url, output, interrupt } = await runExample(t, 'tour.js', env)
  await Promise.all(names.map(async name => {
    const responses = await Promise.all(Array.from({ length: 10 }, () => fetch(`${url}/${name}`)))
    const bodies = await Promise.all(responses.map(response => response.json()))
    t.strictSame(new Set(responses.map(({ status }) => status)), new Set([200, 429]), `${name} admits some of a burst`)
    t.match(bodies.find(({ allowed }) => allowed), { policy: name, key: '127.0.0.1' })
  }))
  return { output, interrupt, url }
}

tap.test('the tour serves every algorithm, and prints a line to try for each', async t => {
  const { url, output, interrupt } = await tour(t)
  t.strictSame((await (await fetch(url)).json()).routes.sort(), [...names, 'fair', 'adaptive'].map(name => `${url}/${name}`).sort(), '/ lists the routes')
  t.equal(await interrupt(), 0)
  t.match(output(), 'counting in memory')
  for (const name of names) t.match(output(), `'${url}/${name}?[1-5]'`)
})

tap.test('the tour shows fair shares, and a limit that finds itself', async t => {
  const { url, output, interrupt } = await runExample(t, 'tour.js')
  const get = async path => (await fetch(url + path)).text()
  const served = []
  const ask = tenant => get(`/fair?tenant=${tenant}`).then(() => served.push(tenant))
  const noisy = Array.from({ length: 30 }, () => ask('noisy'))
  await Promise.race(noisy)
  await Promise.all([ask('quiet'), ...noisy])
  t.not(served.at(-1), 'quiet', 'the last to come is not the last to be served')

  await Promise.all(Array.from({ length: 200 }, () => get('/adaptive')))
  await until(() => output().includes('now runs'))
  t.equal(await interrupt(), 0)
  for (const line of [`${url}/fair?tenant=quiet`, `${url}/adaptive?[1-5000]`]) t.match(output(), line)
})

tap.test('with REDIS_URL it counts in Redis', async t => {
  const server = await startRedis()
  t.teardown(() => server.stop())
  const { output, interrupt } = await tour(t, { REDIS_URL: server.url })
  t.equal(await interrupt(), 0)
  t.match(output(), 'counting in Redis')
  t.match(await server.command('INFO', 'commandstats'), 'cmdstat_eval')
})
