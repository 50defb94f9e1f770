// Prints how many bytes the heap grows while 100,000 tenants each come once. Needs --expose-gc.
import { createLimiter } from 'fastify-limiter'

const limiter = createLimiter({ policies: { db: { algorithm: 'concurrency', max: 2, queue: { max: 100 } } } })
const sizes = []
let tenants = 0
await Promise.all(Array.from({ length: 10 }, async () => {
  while (++tenants <= 120_000) {
    if (tenants % 100_000 === 20_000) sizes.push(globalThis.gc() ?? process.memoryUsage().heapUsed)
    await (await limiter.acquire('db', 'all', { fairBy: `tenant ${tenants}` })).release()
  }
}))
console.log(sizes[1] - sizes[0])
