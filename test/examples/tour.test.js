import tap from 'tap'
import { startRedis, until } from '../helpers/redis-server.js'
import { runExample } from './run-example.js'

async function tour (t, env) {
  const { url, output, interrupt } = await runExample(t, 'tour.js', env)
  const scan = async policy => {
    const request = { method: 'POST', headers: { 'content-type': 'application/json' }, body: JSON.stringify({ policy }) }
    return (await fetch(`${url}/limits/api/scan`, request)).json()
  }
  t.match(await (await fetch(url)).text(), '<title>Rate limits</title>', 'its address leads to the dashboard')
  t.match((await scan('login')).lockedOut, [{ key: '203.0.113.7' }], 'there is a lockout from the start')
  await t.resolves(until(async () => (await scan('monthly')).heaviest[0]?.key === 'acme'), 'and soon a heavy client')
  t.equal((await fetch(`${url}/search`, { headers: { 'x-customer': 'me' } })).headers.get('x-ratelimit-limit'), '10')
  t.equal(await interrupt(), 0)
  return output()
}

tap.test('the tour shows the dashboard over traffic of its own', async t => {
  t.match(await tour(t), 'counting in memory')
})

tap.test('with REDIS_URL it counts in Redis', async t => {
  const server = await startRedis()
  t.teardown(() => server.stop())
  t.match(await tour(t, { REDIS_URL: server.url }), 'counting in Redis')
  t.match(await server.command('INFO', 'commandstats'), 'cmdstat_eval')
})
