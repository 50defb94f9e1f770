// fastify-limiter/opentelemetry. It uses only the public events and `stats()`, and only the types of the API.
import type { Meter, Observable } from '@opentelemetry/api'
import type { Limiter, LimiterEvents } from '../../types/limiter.ts'
import { validate } from '../options/validate.ts'
import { hasMethod, refined } from '../schema.ts'

const PREFIX = 'fastify_limiter.'
/** The SDK's own boundaries suit milliseconds. */
const SECONDS = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60]

const limiterSchema = refined('app.limiter, or what createLimiter gives', value => hasMethod(value, 'stats'))
const meterSchema =
  refined("a meter, such as metrics.getMeter('fastify-limiter')", value => hasMethod(value, 'createCounter'))

/** Each field of `stats()`, with the kind, name, unit and description of its instrument. */
const OBSERVED = [
  ['waiting', 'UpDownCounter', 'queued_requests', '{request}', 'Requests that wait'],
  ['inFlight', 'UpDownCounter', 'active_leases', '{slot}', 'Concurrency slots in use'],
  ['limit', 'Gauge', 'limit', '{slot}', 'What an adaptive policy with one key has learnt, or 0'],
  ['evictedKeys', 'Counter', 'evicted_keys', '{key}', 'Live keys that a full store forgot'],
  ['storeErrors', 'Counter', 'store.errors', '{error}', 'Calls that the store did not serve'],
  ['storeDown', 'Gauge', 'store.up', '', '1, or 0 during an outage of the store']
] as const

/** Records a limiter's metrics, by policy and never by key. Gives a function that stops this. */
export function recordMetrics<Request, Name extends string> (
  limiter: Limiter<Request, Name>, meter: Meter
): () => void {
  validate(limiterSchema, limiter, 'the limiter given to recordMetrics', 'INVALID_ARGUMENT')
  validate(meterSchema, meter, 'the meter given to recordMetrics', 'INVALID_ARGUMENT')
  let isStopped = false
  const count = requestCounter(meter)
  limiter.on('allowed', count).on('rejected', count)

  for (const [field, kind, name, unit, description] of OBSERVED) {
    const instrument: Observable = meter[`createObservable${kind}`](PREFIX + name, { unit, description })
    // The SDK repeats the last value of a series that is no longer observed, so a level that ends is set to 0.
    const reported = new Set<string>()
    instrument.addCallback(function observe (result) {
      // Not at once: the SDK is going through its list of callbacks.
      if (isStopped) queueMicrotask(() => instrument.removeCallback(observe))
      const policies = Object.entries(limiter.stats())
      const isDown = !isStopped && policies.some(([, stats]) => stats.storeDown)
      if (field === 'storeDown') return result.observe(isDown ? 0 : 1)
      for (const [policy, { [field]: value }] of policies) {
        if (value !== undefined) reported.add(policy)
        if (reported.has(policy)) result.observe(isStopped && kind !== 'Counter' ? 0 : value ?? 0, { policy })
      }
    })
  }

  return () => {
    isStopped = true
    limiter.off('allowed', count).off('rejected', count)
  }
}

function requestCounter (meter: Meter): (ending: LimiterEvents<unknown>['allowed' | 'rejected']) => void {
  const requests = meter.createCounter(`${PREFIX}requests`, {
    unit: '{request}', description: 'Requests that a policy has decided'
  })
  const timeInQueue = meter.createHistogram(`${PREFIX}time_in_queue`, {
    unit: 's',
    description: "Time in a policy's queue, of those that waited",
    advice: { explicitBucketBoundaries: SECONDS }
  })

  return ending => {
    const { policy, dryRun, waitedMs } = ending
    requests.add(1, { policy, result: 'reason' in ending ? ending.reason : 'allowed', ...dryRun && { dry_run: true } })
    // A dry run delays no request.
    if (waitedMs > 0 && !dryRun) timeInQueue.record(waitedMs / 1000, { policy })
  }
}
