// Five seconds' worth of jobs wait on one key. The first two are not measured: one may pass as a burst, and one starts while jobs still arrive.
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises'
import { mean } from '../statistics.js'
import { limiterOn } from '../stores.js'

const SKIPPED_SECONDS = 2
const MEASURED_SECONDS = 2
const SECONDS_OF_JOBS = SKIPPED_SECONDS + MEASURED_SECONDS + 1
const DEADLINE_MS = 6500
const ARRIVALS_PER_TURN = 500

function blockInBursts ({ blockedMs, everyMs }) {
  setInterval(() => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, blockedMs), everyMs)
}

/** At the full rate, two jobs that are a second's worth apart start a second apart, whether in bursts or evenly. */
function shareOfFinished (starts, rate) {
  const measured = starts.slice(SKIPPED_SECONDS * rate)
  const gaps = measured.slice(0, rate).map((start, index) => measured[index + MEASURED_SECONDS * rate] - start)
  return MEASURED_SECONDS * 1000 / mean(gaps)
}

/** A backlog this slow starts its jobs all the time, so counting them is exact enough. */
function shareOfUnfinished (starts, rate) {
  const from = starts[0] + SKIPPED_SECONDS * 1000
  return starts.filter(start => start >= from).length / ((performance.now() - from) / 1000 * rate)
}

export async function drain ({ algorithm, rate, busy, ...where }) {
  const jobs = SECONDS_OF_JOBS * rate
  const room = algorithm === 'leaky-bucket' ? { capacity: jobs } : { queue: { max: jobs } }
  const policies = { jobs: { algorithm, max: rate, timeWindow: '1 second', ...room } }
  const limiter = await limiterOn(where, { policies, maxWaiting: jobs })
  await limiter.peek('jobs', 'key')
  if (busy) blockInBursts(busy)

  const starts = []
  let refused = 0
  const deadline = sleep(DEADLINE_MS)
  const waits = []
  while (waits.length < jobs) {
    waits.push(limiter.acquire('jobs', 'key').then(({ allowed }) => allowed ? starts.push(performance.now()) : refused++))
    if (waits.length % ARRIVALS_PER_TURN === 0) await nextTurn()
  }
  await Promise.race([Promise.all(waits), deadline])
  if (refused > 0) throw new Error(`${refused} of ${jobs} jobs were refused`)
  const measure = starts.length === jobs ? shareOfFinished : shareOfUnfinished
  return { percent: starts.length === 0 ? 0 : 100 * measure(starts, rate), started: starts.length }
}
