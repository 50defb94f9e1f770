// What one decision costs at a given size. Each task runs in a worker of its own.
import { mock } from 'node:test'
import { setImmediate as nextTurn } from 'node:timers/promises'
import { createLimiter, MemoryStore } from 'fastify-limiter'
import { median } from './statistics.js'

/** One flat string, as a socket gives. */
export const ipv4 = index => [100 + (index >>> 24), index >> 16 & 255, index >> 8 & 255, index & 255].join('.')

export async function usedBytes () {
  // Array buffers are freed a turn after the collection that finds them.
  for (let pass = 0; pass < 3; pass++) {
    globalThis.gc()
    await nextTurn()
  }
  const { heapUsed, arrayBuffers } = process.memoryUsage()
  return heapUsed + arrayBuffers
}

/** The median over blocks of the nanoseconds a call, and the longest single call in milliseconds. */
async function time (calls, call) {
  const block = calls / 20
  const blocks = []
  let longestMs = 0
  for (let done = 0; done < calls;) {
    const start = performance.now()
    let last = start
    for (const end = done + block; done < end; done++) {
      await call(done)
      const now = performance.now()
      longestMs = Math.max(longestMs, now - last)
      last = now
    }
    blocks.push((last - start) * 1e6 / block)
  }
  return { nanoseconds: median(blocks), longestMs }
}

async function filled (size) {
  const limiter = createLimiter({ policies: { api: { max: 1000, timeWindow: '1 hour' } }, store: new MemoryStore({ maxKeys: size }) })
  const { longestMs } = await time(size, index => limiter.tryAcquire('api', ipv4(index)))
  return { limiter, longestMs }
}

export const growthTasks = {
  async knownKeys (size) {
    const { limiter } = await filled(size)
    return time(500_000, index => limiter.tryAcquire('api', ipv4(index * 7919 % size)))
  },

  async evicting (size) {
    const { limiter, longestMs } = await filled(size)
    const flood = first => time(Math.max(size, 250_000), index => limiter.tryAcquire('api', ipv4(first + index)))
    await flood(size)
    const before = await usedBytes()
    const result = await flood(2 ** 24)
    const grown = await usedBytes() / before
    await limiter.close()
    return { nanoseconds: result.nanoseconds, longestMs: Math.max(longestMs, result.longestMs), grown }
  },

  /** A log that is kept full: each millisecond one entry leaves, one call is admitted and one refused. */
  async logLength (size) {
    mock.timers.enable({ apis: ['Date'] })
    const limiter = createLimiter({ policies: { log: { algorithm: 'sliding-log', max: size, timeWindow: size } } })
    const call = index => {
      if (index % 2 === 0) mock.timers.tick(1)
      return limiter.tryAcquire('log', 'key')
    }
    for (let index = 0; index < size; index++) await call(0)
    return time(500_000, call)
  },

  /** A queue that is kept full: one request joins, and the head is admitted. */
  async queueDepth (size) {
    const limiter = createLimiter({ policies: { slot: { algorithm: 'concurrency', max: 1, queue: { max: size + 1 } } }, maxWaiting: size + 1 })
    const ring = Array.from({ length: size + 1 }, () => limiter.acquire('slot', 'key'))
    return time(200_000, async index => {
      await (await ring[index % ring.length]).release()
      ring[index % ring.length] = limiter.acquire('slot', 'key')
    })
  }
}
