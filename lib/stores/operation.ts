import type { Action, Claim, Verdict } from './store.ts'

/** An action that waits to be sent to a shared store with others. */
export interface Operation {
  readonly action: Action
  readonly claims: readonly Claim[]
  readonly resolve: (verdicts: Verdict[]) => void
  readonly reject: (error: unknown) => void
}
