// fastify-limiter/opentelemetry. It uses only the public events and `stats()`, and only the types of the API.
import type { Attributes, Meter, Observable, ObservableCallback } from '@opentelemetry/api'
import type { Limiter, LimiterEvents, PolicyStats } from '../../types/limiter.ts'
import { validate } from '../options/validate.ts'
import { hasMethod, refined } from '../schema.ts'

const PREFIX = 'fastify_limiter.'
/** The SDK's own boundaries suit milliseconds. */
const SECONDS = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60]

const limiterSchema = refined('app.limiter, or what createLimiter gives', value => hasMethod(value, 'stats'))
const meterSchema =
  refined("a meter, such as metrics.getMeter('fastify-limiter')", value => hasMethod(value, 'createCounter'))

type Ending = LimiterEvents<unknown>['allowed' | 'rejected']

/** Records a limiter's metrics, by policy and never by key. Gives a function that stops this. */
export function recordMetrics<Request, Name extends string> (
  limiter: Limiter<Request, Name>, meter: Meter
): () => void {
  validate(limiterSchema, limiter, 'the limiter given to recordMetrics', 'INVALID_ARGUMENT')
  validate(meterSchema, meter, 'the meter given to recordMetrics', 'INVALID_ARGUMENT')
  const stops = [countRequests(limiter, meter), ...observeStats(limiter, meter)]
  return () => stops.forEach(stop => stop())
}

function countRequests<Request, Name extends string> (limiter: Limiter<Request, Name>, meter: Meter): () => void {
  const requests = meter.createCounter(`${PREFIX}requests`, {
    unit: '{request}', description: 'Requests that a policy has decided'
  })
  const timeInQueue = meter.createHistogram(`${PREFIX}time_in_queue`, {
    unit: 's',
    description: "Time in a policy's queue, of those that waited",
    advice: { explicitBucketBoundaries: SECONDS }
  })

  function record (ending: Ending): void {
    const { policy, dryRun, waitedMs } = ending
    const attributes: Attributes = { policy, result: 'reason' in ending ? ending.reason : 'allowed' }
    if (dryRun) attributes.dry_run = true
    requests.add(1, attributes)
    // In a dry run only the request's shadow has waited.
    if (waitedMs > 0 && !dryRun) timeInQueue.record(waitedMs / 1000, { policy })
  }

  limiter.on('allowed', record).on('rejected', record)
  return () => limiter.off('allowed', record).off('rejected', record)
}

function observeStats (limiter: Pick<Limiter, 'stats'>, meter: Meter): Array<() => void> {
  const byPolicy = (field: keyof PolicyStats): ObservableCallback => result => {
    for (const [policy, stats] of Object.entries(limiter.stats())) {
      if (stats[field] !== undefined) result.observe(stats[field], { policy })
    }
  }
  const storeIsUp: ObservableCallback = result =>
    result.observe(Object.values(limiter.stats()).some(({ storeDown }) => storeDown > 0) ? 0 : 1)

  const observables = [
    ['UpDownCounter', 'queued_requests', '{request}', 'Requests that wait', byPolicy('waiting')],
    ['UpDownCounter', 'active_leases', '{slot}', 'Concurrency slots in use', byPolicy('inFlight')],
    ['Gauge', 'limit', '{slot}', 'What an adaptive policy with one key has learnt', byPolicy('limit')],
    ['Counter', 'evicted_keys', '{key}', 'Live keys that a full store forgot', byPolicy('evictedKeys')],
    ['Counter', 'store.errors', '{error}', 'Calls that the store did not serve', byPolicy('storeErrors')],
    ['Gauge', 'store.up', '', '1, or 0 during an outage of the store', storeIsUp]
  ] as const
  return observables.map(([kind, name, unit, description, callback]) => {
    const observable: Observable = meter[`createObservable${kind}`](PREFIX + name, { unit, description })
    observable.addCallback(callback)
    return () => observable.removeCallback(callback)
  })
}
