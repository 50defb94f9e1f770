// Each scenario fills a limiter to a size, and gives an operation that keeps it at that size.
import { mock } from 'node:test'
import { ipv4 } from '../addresses.js'
import { limiterOn } from '../stores.js'

const ROUND_MS = 150
const WARM_UP_ROUNDS = 3
const FILL_STEP = 100

async function repeatInSteps (count, action) {
  for (let done = 0; done < count; done += FILL_STEP) await Promise.all(Array.from({ length: Math.min(FILL_STEP, count - done) }, action))
}

function admitted (result) {
  if (!result.allowed) throw new Error(`refused: ${result.reason}`)
  return result
}

const scenarios = {
  async leases (size, limiterOf) {
    const limiter = await limiterOf({ algorithm: 'concurrency', max: size + 1, leaseTime: '1 hour' })
    const take = async () => admitted(await limiter.acquire('api', 'key'))
    await repeatInSteps(size, take)
    return async () => (await take()).release()
  },

  async tickets (size, limiterOf) {
    // No turn comes while this process lives. The spare place is for a ticket whose return is still on its way.
    const limiter = await limiterOf({ algorithm: 'leaky-bucket', max: 1, timeWindow: '2 minutes', capacity: size + 2 }, { maxWaiting: size + 2 })
    const joining = []
    limiter.on('queued', () => joining.shift()())
    const join = signal => new Promise((resolve, reject) => {
      joining.push(resolve)
      limiter.acquire('api', 'key', { signal }).then(({ reason }) => reject(new Error(`did not wait: ${reason}`)), reject)
    })
    admitted(await limiter.acquire('api', 'key'))
    await repeatInSteps(size, () => join())
    const reason = new Error('gave up')
    return async () => {
      const controller = new AbortController()
      await join(controller.signal)
      controller.abort(reason)
    }
  },

  async eviction (size, limiterOf) {
    const limiter = await limiterOf({ max: 1000, timeWindow: '1 hour' }, { maxKeys: size })
    let clients = 0
    const newKey = () => limiter.tryAcquire('api', ipv4(clients++))
    await repeatInSteps(size, newKey)
    return newKey
  },

  async log (size, limiterOf) {
    mock.timers.enable({ apis: ['Date'] })
    const limiter = await limiterOf({ algorithm: 'sliding-log', max: size, timeWindow: size })
    const replaceOldest = async () => {
      mock.timers.tick(1)
      admitted(await limiter.tryAcquire('api', 'key'))
    }
    await repeatInSteps(size, replaceOldest)
    return replaceOldest
  },

  async queue (size, limiterOf) {
    const limiter = await limiterOf({ algorithm: 'concurrency', max: 1, queue: { max: size + 1, maxWait: '1 hour' } }, { maxWaiting: size + 1 })
    const ring = Array.from({ length: size + 1 }, () => limiter.acquire('api', 'key'))
    let head = 0
    return async () => {
      await admitted(await ring[head]).release()
      ring[head] = limiter.acquire('api', 'key')
      head = (head + 1) % ring.length
    }
  }
}

let operate

export async function prepare ({ scenario, size, ...where }) {
  const limiterOf = (api, { maxKeys, ...options } = {}) => limiterOn({ ...where, maxKeys }, { policies: { api }, ...options })
  operate = await scenarios[scenario](size, limiterOf)
  for (let round = 0; round < WARM_UP_ROUNDS; round++) await timeRound()
}

export async function timeRound () {
  const start = performance.now()
  let operations = 0
  for (; performance.now() - start < ROUND_MS; operations++) await operate()
  return { us: (performance.now() - start) * 1000 / operations }
}
