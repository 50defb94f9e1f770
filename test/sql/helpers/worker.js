// One process of a fleet. It touches the database only once it is given a task.
import { writeSync } from 'node:fs'
import { createLimiter } from 'fastify-limiter'
import { connect, openSqlite, QUIET } from './databases.js'

const { place, policies, uid } = JSON.parse(process.argv[2])
if (uid !== undefined) {
  // Loads the driver while its files can still be read.
  openSqlite(':memory:').close()
  process.setuid(uid)
}
const limiter = createLimiter({ policies, logger: QUIET, store: connect(place).store })

const tasks = {
  /** Makes the calls in waves, and gives their results. */
  async ask (calls) {
    const results = []
    while (calls.length > 0) results.push(...await Promise.all(calls.splice(0, 10).map(([names, key]) => limiter.tryAcquire(names, key))))
    return results
  },

  /** Charges until it is killed, and prints a character for each answer. */
  flood: () => Promise.all(Array.from({ length: 8 }, async () => {
    for (;;) writeSync(1, (await limiter.tryAcquire('api', 'k')).degraded ? '!' : '.')
  })),

  async health () {
    const { store, error } = await limiter.health()
    return { store, message: error?.message }
  }
}

process.on('message', async ([task, argument]) => process.send(await tasks[task](argument)))
process.on('disconnect', () => process.exit())
process.send('ready')
