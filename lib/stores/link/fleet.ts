import { concurrency } from '../../algorithms/concurrency.ts'
import { createRule } from '../../algorithms/rule.ts'
import { ignore } from '../../maybe-async.ts'
import { networkClock } from '../../network-clock.ts'
import { claimOn, NO_OWNER } from '../claim.ts'
import { sendAlone, type RemoteStore } from '../shared-store.ts'

export const FLEET_KEY = '~fleet'
const BEAT_MS = 3000
const LEASE_MS = 3 * BEAT_MS
/** The last lease then ends a minute after the last decision. */
const IDLE_BEATS = (60_000 - LEASE_MS) / BEAT_MS

/** Learns how many processes decide on a store: each holds one slot of a key, for as long as it has traffic. */
export function joinFleet (remote: RemoteStore, id: string, isReachable: () => boolean) {
  const policy = { name: '(fleet)', algorithm: concurrency, onStoreError: 'allow' } as const
  const rule = createRule(concurrency, { max: 1, leaseTime: LEASE_MS } as never)
  const claims = [claimOn(policy, FLEET_KEY, rule, 0, { ...NO_OWNER, id, held: 1, leaseMs: LEASE_MS })]
  const writer = { id, batches: 0 }
  let call = { abandoned: false }
  /** The larger one counts, since leases lapse in an outage and return one by one. */
  let readings = [1, 1]
  let idleBeats = 0
  let timer: NodeJS.Timeout | undefined
  let isClosed = false

  function beat (): void {
    call.abandoned = true
    if (++idleBeats > IDLE_BEATS) return stop()
    if (!isReachable()) return
    sendAlone(remote, { type: 'renew' }, claims, writer, call = { abandoned: false })
      .then(([{ used }]) => { readings = [readings[1], used] }, ignore)
  }

  function stop (): void {
    networkClock.clearInterval(timer)
    timer = undefined
  }

  return {
    size: () => Math.max(...readings),
    decided () {
      idleBeats = 0
      if (!isClosed) timer ??= networkClock.setInterval(beat, BEAT_MS).unref()
    },
    close () {
      isClosed = true
      stop()
    }
  }
}
