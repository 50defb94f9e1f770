// What a request has been charged so far, which its headers and `request.rateLimit` tell of.
import type { FastifyReply, FastifyRequest } from 'fastify'
import type { Admission } from '../limiter/admission.ts'
import type { Decisions } from '../limiter/policy.ts'

/** Where a request keeps its `Progress`. */
export const PROGRESS = Symbol('fastify-limiter.progress')

/** The latest hook at which a request has passed the gate, and those before it. */
export interface Progress {
  readonly admission: Admission
  readonly earlier: Progress | null | undefined
  readonly reply: FastifyReply
}

export type LimitedRequest = FastifyRequest & { [PROGRESS]?: Progress | null }

export const admissionsOf = (progress: Progress['earlier']): Admission[] =>
  progress ? [...admissionsOf(progress.earlier), progress.admission] : []

export const decisionsOf = ({ admission, earlier }: Progress): Decisions =>
  earlier ? [...decisionsOf(earlier), ...admission.decisions] : admission.decisions
