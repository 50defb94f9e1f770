import type { FastifyReply, FastifyRequest } from 'fastify'
import type { Admission } from '../limiter/admission.ts'
import type { Plan } from './plan.ts'
import type { RoutePolicy, RouteDecision } from './route-policy.ts'

/** Where a request keeps its `Progress`. */
export const PROGRESS = Symbol('fastify-limiter.progress')

/** The latest stage of its plan that a request has been through, and those before it. */
export interface Progress {
  readonly admission: Admission<RoutePolicy>
  readonly earlier: Progress | undefined
  readonly plan: Plan
  readonly reply: FastifyReply
}

export type LimitedRequest = FastifyRequest & { [PROGRESS]?: Progress | null }

export function decisionsOf ({ admission, earlier }: Progress): readonly RouteDecision[] {
  return earlier === undefined ? admission.decisions : [...decisionsOf(earlier), ...admission.decisions]
}

export function admissionsOf (progress: Progress | null | undefined): Array<Admission<RoutePolicy>> {
  return progress ? [...admissionsOf(progress.earlier), progress.admission] : []
}
