import type { Client } from 'pg'
import { ignore } from '../maybe-async.ts'
import { networkClock } from '../network-clock.ts'
import type { Pool } from './round-trip.ts'

/**
 * Tells a busy server from a frozen one. A connection that waits for a lock is as silent as a dead one, and a full pool
 * has none to ask on, so this asks on a connection beside the pool. It closes that `lingerMs` after the last question.
 */
export function heartbeatOf (pool: Pool, lingerMs: number, onBeat: () => void) {
  let client: Client | undefined
  let timer: NodeJS.Timeout | undefined
  let isAsking = false

  function ask (): void {
    if (isAsking) return
    isAsking = true
    networkClock.clearTimeout(timer)
    timer = networkClock.setTimeout(close, lingerMs).unref()
    const answered = client?.query('SELECT 1') ?? connect()
    answered.then(() => { isAsking = false }, close)
  }

  /** Each step of the handshake is a beat, since all of it may take longer than `timeout`. So is a refusal. */
  async function connect (): Promise<void> {
    client = new pool.Client(pool.options).on('error', ignore)
    for (const step of ['connect', 'sslconnect', 'message']) client.connection.on(step, onBeat)
    await client.connect()
  }

  function close (): void {
    client?.end()
    // `end` waits for the server, which may be frozen.
    client?.connection.stream.destroy()
    client = undefined
    isAsking = false
  }

  return { ask, close }
}
