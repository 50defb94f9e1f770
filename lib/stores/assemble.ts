import type { Store } from '../../types/store.ts'
import { Breaker } from './layers/breaker.ts'
import { Deadline } from './layers/deadline.ts'
import { Fallback } from './layers/fallback.ts'
import { Holders } from './layers/holders.ts'
import { Outages, WHOLE } from './layers/outages.ts'
import { PerPart, SplitByPart } from './layers/parts.ts'
import { RefusalCache } from './layers/refusal-cache.ts'
import { TurnTaking } from './layers/turn-taking.ts'
import type { MemoryStore } from './memory/memory-store.ts'
import { SharedStore } from './shared-store.ts'
import type { StoreDriver, StoreListener } from './store.ts'

/** Puts the layers around a user's store that one limiter needs. */
export function assemble (chosen: Store, listener: StoreListener): StoreDriver {
  // The compat entry's adapter of a store class decides alone.
  if ('acquire' in chosen) return chosen as unknown as StoreDriver
  if (!(chosen instanceof SharedStore)) return new Holders((chosen as MemoryStore).counters)

  const { timeoutMs, fallbackShare: share } = chosen
  const remote = chosen.open(listener.warn)
  const { partOf } = remote
  const outages = new Outages(timeoutMs, partOf)
  const guard = (inner: StoreDriver, part: string): StoreDriver =>
    new Breaker(new Deadline(inner, timeoutMs), outages, part)

  // In the order in which a call passes them.
  const layers: Array<(inner: StoreDriver) => StoreDriver> = [
    inner => new RefusalCache(inner),
    inner => new Holders(inner, { outages, warn: listener.warn }),
    inner => partOf ? new SplitByPart(inner, partOf) : inner,
    inner => new Fallback(inner, { outages, listener, timeoutMs, share }),
    inner => partOf ? new PerPart(partOf, part => guard(inner, part)) : guard(inner, WHOLE),
    inner => new TurnTaking(inner, timeoutMs)
  ]
  const store = layers.reduceRight<StoreDriver>((inner, wrap) => wrap(inner), remote)

  // Last, so that the layers have caught up by the time that users hear of a change.
  outages.on('down', (cause, part) => listener.down(cause, part)).on('up', part => listener.up(part))
  return store
}
