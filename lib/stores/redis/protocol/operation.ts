import { randomUUID } from 'node:crypto'
import { keyName, type Claim } from '../../claim.ts'
import type { Call, Change } from '../../store.ts'
import type { Decision } from '../../decision.ts'

/** A call of the store that waits to be sent with others. */
export interface Operation {
  readonly action: 'acquire' | 'peek' | Change
  readonly claims: readonly Claim[]
  readonly call: Call | undefined
  readonly resolve: (decisions: Decision[]) => void
  readonly reject: (error: unknown) => void
}

export interface Envelope {
  readonly prefix: string
  readonly channel: string
  /** Our estimate of Redis's clock. */
  readonly now: number
  /** On Redis's clock. A batch that arrives later does nothing, so an outage leaves no backlog of charges. */
  readonly deadline: number
}

const markers = new WeakMap<Operation, string>()

/** What follows a key's name in the marker that a refund leaves. It is the same in each resend, which then finds it. */
export function markerOf (refund: Operation): string {
  if (!markers.has(refund)) markers.set(refund, `:refund:${randomUUID()}`)
  return markers.get(refund)!
}

/** The names of a batch's markers. They end its KEYS, since some servers let a script touch no other key. */
export function markerNames (operations: readonly Operation[], prefix: string): string[] {
  return operations
    .filter(({ action }) => typeof action === 'object' && action.type === 'refund')
    .map(refund => prefix + keyName(refund.claims[0]) + markerOf(refund))
}
