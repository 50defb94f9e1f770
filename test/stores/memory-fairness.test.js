// Neither the clock nor the shape of the keys may bend the memory store.
import tap from 'tap'
import { hashOf } from '#lib/stores/memory/key-index.js'
import { fakeTime, START } from '../helpers/fake-time.js'
import { limiterFor } from '../helpers/timeline.js'

for (const algorithm of ['fixed-window', 'sliding-window', 'sliding-log', 'sliding-counter', 'token-bucket']) {
  for (const swingMs of [11_000, -11_000]) {
    tap.test(`a wall clock that swings by ${swingMs} ms and back mints no quota for a ${algorithm}`, async t => {
      const time = fakeTime(t)
      const limiter = limiterFor(t, undefined, { api: { algorithm, max: 3, timeWindow: '1 minute' } })
      let admitted = 0
      for (let swing = 0; swing < 60; swing++) {
        time.set(START + swing % 2 * swingMs)
        admitted += (await limiter.tryAcquire('api', 'key')).allowed
      }
      t.equal(admitted, 3)
    })
  }
}

const KEYS = {
  'end alike': index => `user${index}@example.com`,
  'begin alike': index => `tenant:eu-west:${index}`,
  'are packed addresses of one host number': index => index << 8
}

for (const [shape, keyOf] of Object.entries(KEYS)) {
  tap.test(`keys that ${shape} are spread over the whole index`, async t => {
    const counts = new Map()
    for (let index = 0; index < 64_000; index++) {
      const slot = hashOf(keyOf(index)) & 63
      counts.set(slot, (counts.get(slot) ?? 0) + 1)
    }
    t.ok(counts.size === 64, `${counts.size} slots`)
    t.ok(Math.max(...counts.values()) < 1.5 * 64_000 / counts.size, 'none holds much more than its part')
  })
}
