import type { Claim } from '../../claim.ts'
import type { Call, Change } from '../../store.ts'
import type { Verdict } from '../../verdict.ts'

/** A call of the store that waits to be sent with others. */
export interface Operation {
  readonly action: 'acquire' | 'peek' | Change
  readonly claims: readonly Claim[]
  readonly call: Call | undefined
  readonly resolve: (verdicts: Verdict[]) => void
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
