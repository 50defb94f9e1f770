import { setImmediate as nextTurn } from 'node:timers/promises'
import tap from 'tap'
import { clientFor, limiterFor, serverFor } from '../../helpers/redis-apps.js'

const server = await serverFor(tap)
const TIMEOUT_MS = 500
const stall = () => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, TIMEOUT_MS + 200)

const moments = { 'before its call has left': async () => {}, 'while its call is under way': nextTurn }

for (const [name, moment] of Object.entries(moments)) {
  tap.test(`a process that stalls ${name} sees no outage`, async t => {
    const client = clientFor(t, server)
    await client.ping()
    const limiter = limiterFor(t, client, { api: { max: 5, timeWindow: '1 hour' } }, { timeout: TIMEOUT_MS })
    await limiter.tryAcquire('api', 'a')
    const asked = limiter.tryAcquire('api', 'a')
    await moment()
    stall()
    t.has(await asked, { remaining: 3, degraded: false })
    t.has(await limiter.tryAcquire('api', 'a'), { remaining: 2, degraded: false })
    t.same(limiter.changes, [])
  })
}
