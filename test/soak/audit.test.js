// The soak proves nothing unless its audit can fail.
import tap from 'tap'
import { findExcesses, heapFloors, keepsGrowing } from './audit.js'
import { findOverdrafts } from './ledger.js'
import { LEASE_MS } from './policies.js'

const at = (policy, time, fields) =>
  ({ policy, key: 'k', cost: 1, degraded: false, pid: 1, askedAt: time, startedAt: time, endedAt: time + 100, renewable: true, ...fields })
const burst = (count, ...args) => Array.from({ length: count }, () => at(...args))

tap.test('one more than a limit is an excess', async t => {
  for (const [policy, max] of Object.entries({ fixed: 4, window: 4, log: 4, counter: 4, bucket: 6, paced: 1, hourly: 20, slots: 2 })) {
    t.strictSame(findExcesses(burst(max, policy, 0), []), [], policy)
    t.match(findExcesses(burst(max + 1, policy, 0), []), [`at most ${max} may be`], policy)
  }
})

tap.test('a steady rate a quarter too high is an excess', async t => {
  for (const [policy, perSecond] of Object.entries({ fixed: 4, window: 4, log: 4, counter: 4, bucket: 4, paced: 5 })) {
    const steady = factor => Array.from({ length: 100 }, (_, index) => at(policy, Math.round(index * 1000 / perSecond / factor)))
    t.strictSame(findExcesses(steady(1), []), [], policy)
    t.equal(findExcesses(steady(1.25), []).length, 1, policy)
  }
})

tap.test('each fallback and each run of Redis has the limit to itself', async t => {
  const full = [...burst(4, 'log', 0), ...burst(4, 'log', 20), ...[1, 2].flatMap(pid => burst(4, 'log', 5, { degraded: true, pid }))]
  t.strictSame(findExcesses(full, [10]), [])
  t.match(findExcesses(full, []), ['Redis after 0 restarts'])
  t.match(findExcesses([...full, at('log', 6, { degraded: true, pid: 2 })], [10]), ['process 2 without Redis'])
})

tap.test('within one outage a fallback has only its share', async t => {
  const inOutage = (count, outage) => burst(count, 'hourly', 0, { degraded: true, outage })
  t.strictSame(findExcesses([...inOutage(8, 1), ...inOutage(8, 2)], []), [])
  t.match(findExcesses(inOutage(9, 1), []), ['at most 8 may be'])
})

tap.test('a fallback has its share of what was left when it last heard', async t => {
  const heard = remaining => ({ allowed: true, degraded: false, remaining })
  const alone = count => Array(count).fill({ allowed: true, degraded: true })
  t.strictSame(findOverdrafts([...alone(20), heard(50), heard(10), ...alone(4), heard(3), ...alone(1)]), [])
  t.match(findOverdrafts([heard(50), heard(10), ...alone(5)]), ['share of 10'])
  t.match(findOverdrafts(alone(21)), ['share of 60'])
})

tap.test("without Redis 'allow' has no bound, and 'reject' admits nothing", async t => {
  t.strictSame(findExcesses(burst(50, 'lenient', 0, { degraded: true }), []), [])
  t.match(findExcesses([at('strict', 0, { degraded: true })], []), ['none may be'])
})

tap.test('a slot may be lost after its leaseTime, but only if it could not be renewed', async t => {
  const overlapping = renewable => [at('slots', 0, { cost: 2, endedAt: 2 * LEASE_MS, renewable }), at('slots', LEASE_MS)]
  t.strictSame(findExcesses(overlapping(false), []), [])
  t.match(findExcesses(overlapping(true), []), ['3 in handlers'])
})

tap.test('a heap may warm up and spike, but not keep growing', async t => {
  const grows = (...mebibytes) => keepsGrowing(heapFloors(mebibytes.map(size => size * 2 ** 20)))
  t.notOk(grows(10, 14, 15, 15, 15.2, 30))
  t.ok(grows(10, 11, 12, 13, 14, 15))
})
