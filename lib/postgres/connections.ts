import type { PoolClient } from 'pg'
import { ignore } from '../maybe-async.ts'
import { withTimeout } from '../network-clock.ts'
import { MAX_TIMEOUTS } from '../stores/shared-store.ts'
import type { OnBusy } from '../stores/sql/database.ts'
import { heartbeatOf } from './heartbeat.ts'
import { roundTrip, type Pool, type Statement } from './round-trip.ts'

/** One round trip, which gives the JSON of its last row. `waitingFor` is what could hold it up. */
export type Send = <Answer>(waitingFor: string, ...statements: Statement[]) => Promise<Answer>

/** Borrows connections from the app's pool, which by default would wait for ever for a connection or an answer. */
export function connectionsOf (pool: Pool, timeoutMs: number, onBusy: OnBusy) {
  const longestWaitMs = MAX_TIMEOUTS * timeoutMs
  let latestWait: string | undefined
  const heartbeat = heartbeatOf(pool, longestWaitMs, () => onBusy(latestWait))
  /** Our requests for a connection that have timed out, but are still in the pool's queue. It cannot cancel them. */
  let overdue = 0
  /** When the server restarts, the pool emits an error for each idle connection, which would end the process. */
  const onPoolError = (): void => {}

  async function use<Result> (work: (send: Send) => Promise<Result>): Promise<Result> {
    const client = await borrow()
    // A lost connection fails the query too, but without a listener it would end the process.
    client.on('error', ignore)
    let failed = true
    try {
      const result = await work(async (waitingFor, ...statements) => {
        const answer = await wait(waitingFor, roundTrip(pool, client, statements))
        onBusy()
        return answer && JSON.parse(answer)
      })
      failed = false
      return result
    } finally {
      // Closing the connection rolls back, whatever state it is in.
      client.off('error', ignore).release(failed)
    }
  }

  async function borrow (): Promise<PoolClient> {
    pool.off('error', onPoolError).on('error', onPoolError)
    // Asking again and again would fill the pool, or its queue, with our requests.
    if (overdue > 0 && pool.idleCount === 0) throw new Error('the pool has no connection to give')
    const connecting = pool.connect()
    return wait('a connection from the pool', connecting).catch(error => {
      overdue++
      connecting.then(client => client.release(), ignore).finally(() => overdue--)
      throw error
    })
  }

  function wait<Result> (waitingFor: string, promise: Promise<Result>): Promise<Result> {
    const fail = () => Promise.reject(new Error(`waited ${longestWaitMs} ms for ${waitingFor}`))
    // A stall of this process is one tick, so only every second tick asks the server.
    function onTick (tick: number): void {
      latestWait = waitingFor
      if (tick % 2 === 0) heartbeat.ask()
    }
    return withTimeout(promise, longestWaitMs, fail, { unref: true, ticks: 5 * MAX_TIMEOUTS, onTick })
  }

  function close (): void {
    pool.off('error', onPoolError)
    heartbeat.close()
  }

  return { use, close }
}
