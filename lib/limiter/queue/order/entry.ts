/** What decides a request's turn, beside its time of arrival. */
export interface Standing {
  readonly priority: number
  /** `undefined` where nothing asks for fair shares. Such requests count as the tenant `''`. */
  readonly tenant: string | undefined
  readonly weight: number
}

export const PLAIN_STANDING: Standing = { priority: 0, tenant: undefined, weight: 1 }

/** What the order knows of a request. */
export interface Demand {
  readonly cost: number
  readonly standing: Standing
}

export interface QueueEntry extends Demand {
  /** Unique. Among equals the lowest goes first. */
  readonly sequence: number
}
