import tap from 'tap'
import { networkClock } from '#lib/network-clock.js'
import { createSweeper } from '#lib/stores/sql/sweeper.js'

/** A sweeper on a table of `expired` rows. `step()` fires its timer, and gives the delay of the next. */
function setUp (t, expired) {
  const timers = []
  t.capture(networkClock, 'setTimeout', (run, delayMs) => {
    timers.push({ run, delayMs })
    return { unref () { return this } }
  })
  const table = { expired, isAway: false }
  const sweeper = createSweeper(async limit => {
    if (table.isAway) throw new Error('away')
    const deleted = Math.min(limit, table.expired)
    table.expired -= deleted
    return deleted
  })
  sweeper.start()
  return { sweeper, table, step: () => timers.shift().run().then(() => timers[0]?.delayMs) }
}

tap.test('small steps follow each other while there is a backlog, and a fault only delays them', async t => {
  const { table, step } = setUp(t, 125)
  t.strictSame([await step(), table.expired], [25, 75])
  table.isAway = true
  t.equal(await step(), 15_000)
  table.isAway = false
  t.strictSame([await step(), await step(), table.expired], [25, 15_000, 0])
})

tap.test('a step outgrows the rows added since the last, up to a bound', async t => {
  const { sweeper, table, step } = setUp(t, 10_000)
  for (const [added, deleted] of [[500, 550], [0, 50], [5000, 1000]]) {
    const before = table.expired
    for (let row = 0; row < added; row++) sweeper.rowAdded()
    await step()
    t.equal(before - table.expired, deleted)
  }
})

tap.test('no step follows one that was under way at the stop', async t => {
  const { sweeper, step } = setUp(t, 10_000)
  const underWay = step()
  sweeper.stop()
  t.equal(await underWay, undefined)
})
