// Where upstream's limits run, and which of them counts a request.
import { promisify } from 'node:util'
import type { FastifyInstance, FastifyReply, FastifyRequest, RouteOptions } from 'fastify'
import type { Hook } from '../../types/policy.ts'
import { passGate } from '../http/gate.ts'
import type { Plan, RouteUse } from '../http/planner.ts'
import { Routes, type SeenRoute } from '../http/routes.ts'
import { limitAsUpstream } from './answer.ts'
import { extrasOf } from './translate.ts'

type Marked = FastifyRequest & Record<symbol, 'route' | 'decorator' | null>

const isTranslated = ({ policy }: RouteUse) => extrasOf(policy) !== undefined
const passAsUpstream = promisify(limitAsUpstream)

/**
 * The hooks are on each route, and on no request that matches none. Of a route's limit and the hooks from
 * `fastify.rateLimit()`, only the first that a request meets counts it.
 */
export class UpstreamRoutes extends Routes {
  /** The request property that records what has counted it: its route's limit, or a hook from `rateLimit()`. */
  readonly countedBy = Symbol('fastify-limiter.countedBy')
  protected override readonly instanceHooks = []
  /** `coverEarlierRoutes` adds these to the instance. */
  protected override readonly unseenHooks: Hook[] = ['onRequest', 'preParsing', 'preValidation', 'preHandler']

  protected override readonly limit: typeof passGate = (stage, reply, done) => {
    const request = reply.request as Marked
    // After a hook from `rateLimit()`, only named policies are left to apply.
    if (request[this.countedBy] === 'decorator') stage = stage.filter(use => !isTranslated(use))
    if (!stage.some(isTranslated)) return passGate(stage, reply, done)
    request[this.countedBy] = 'route'
    limitAsUpstream(stage, reply, done)
  }

  /** The hook that `fastify.rateLimit()` gives. */
  standaloneHook (use: RouteUse) {
    return async (request: FastifyRequest, reply: FastifyReply): Promise<void> => {
      if ((request as Marked)[this.countedBy]) return
      (request as Marked)[this.countedBy] = 'decorator'
      if (use.policy.runsAt) await passAsUpstream([use], reply)
    }
  }

  /** Upstream leaves the routes that were declared before it unlimited. Hooks on the instance reach them. */
  coverEarlierRoutes (app: FastifyInstance): void {
    const limitIfEarlier: typeof passGate = (stage, reply, done) => {
      if (stage.length === 0 || this.seenRouteOf(reply.request)) return done()
      this.planner.core.monitor.warn('routes that were declared before the plugin loaded are limited too, unlike ' +
        "under @fastify/rate-limit. Write 'await app.register(rateLimit)' ahead of them, so that the limit follows " +
        'all their hooks, and config: { rateLimit: false } on those that need none.')
      this.limit(stage, reply, done)
    }
    for (const hook of this.unseenHooks) {
      // The limit must follow a route's own `onRequest` hooks, and the instance's `preParsing` is the first that does.
      app.addHook(hook === 'onRequest' ? 'preParsing' : hook, this.hookFor(hook, limitIfEarlier))
    }
  }

  override planNotFound (): Plan {
    return []
  }

  /** Adds the hooks at once, so that they run ahead of those that later plugins add in their `onRoute`. */
  protected override add (scope: FastifyInstance, options: RouteOptions): SeenRoute {
    const route = super.add(scope, options)
    this.addHooks(route)
    return route
  }
}
