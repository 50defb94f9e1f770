import { Breaker } from './layers/breaker.ts'
import { Deadline } from './layers/deadline.ts'
import { Fallback } from './layers/fallback.ts'
import { Holdings } from './layers/holdings.ts'
import { LastHeard } from './layers/last-heard.ts'
import { Parts, WHOLE } from './layers/parts.ts'
import { RefusalCache } from './layers/refusal-cache.ts'
import type { MemoryStore } from './memory/memory-store.ts'
import { SharedStore } from './shared-store.ts'
import type { StoreDriver, StoreListener } from './store.ts'

/** Puts the layers around a user's store that one limiter needs. */
export function assemble (chosen: MemoryStore | SharedStore, listener: StoreListener): StoreDriver {
  if (!(chosen instanceof SharedStore)) return new Holdings(chosen.counters, { leasesExpire: false })

  const { timeoutMs, fallbackShare } = chosen
  const remote = chosen.open(listener.warn)
  const lastHeard = new LastHeard(fallbackShare)

  function guard (part: string): StoreDriver {
    const breaker = new Breaker(new Deadline(remote, timeoutMs), {
      down (error) {
        holdings.partDown(part)
        listener.down(error, part)
      },
      up () {
        fallback.payDebts()
        holdings.partUp(part)
        listener.up(part)
      }
    })
    const fallback = new Fallback(breaker, lastHeard, listener.failed)
    return fallback
  }

  const { partOf } = remote
  const guarded = partOf === undefined ? guard(WHOLE) : new Parts(partOf, guard)
  const holdings = new Holdings(guarded, { leasesExpire: true, partOf })
  return new RefusalCache(holdings)
}
