import { planOf, type Plan } from '../http/plan.ts'
import { Routes, type SeenRoute } from '../http/routes.ts'

/** Places the hooks where @fastify/rate-limit does: on each route, and on no request that matches none. */
export class CompatRoutes extends Routes {
  override planNotFound (): Plan {
    return planOf([])
  }

  /** At once, so that they run ahead of the hooks that later plugins add in their `onRoute`. */
  protected override scheduleHooks (route: SeenRoute): void {
    this.addHooks(route)
    // Such an `onRoute` may also give the route another limit, which may need other hooks.
    route.scope.after(() => {
      if (route.options.config?.rateLimit === route.rateLimit) return
      route.rateLimit = route.options.config?.rateLimit
      this.replanRoute(route)
    })
  }

  /** Hooks on the instance run every stage of the routes that `onRoute` missed. */
  protected override hasHook (): boolean {
    return true
  }
}
