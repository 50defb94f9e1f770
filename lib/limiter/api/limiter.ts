// The API for code: `app.limiter`, and what `createLimiter` gives.
import type { Limiter } from '../../../types/limiter.ts'
import { acquire } from './acquire.ts'
import type { Context } from './arguments.ts'
import { describePolicy, list, peek, usage } from './inspect.ts'
import { clearOverride, listOverrides, override } from './override.ts'
import { blockOrPause, chargeOrRefund, reset, resetAll } from './steer.ts'

export function limiterOver<Request> (context: Context): Limiter<Request, string> {
  const { core } = context
  const limiter: Limiter<Request, string> = {
    acquire: (policies, key, options) => acquire(context, policies, key, true, options),
    tryAcquire: (policies, key, options) => acquire(context, policies, key, false, options),

    peek: peek.bind(null, context),
    usage: usage.bind(null, context),
    list: list.bind(null, context),
    policies: () => [...context.policies.values()].map(policy => describePolicy(context, policy)),

    charge: chargeOrRefund.bind(null, context, 'charge'),
    refund: (policy, key, cost = 1, options) => chargeOrRefund(context, 'refund', policy, key, cost, options),
    block: blockOrPause.bind(null, context, 'block'),
    pause: blockOrPause.bind(null, context, 'pause'),
    reset: reset.bind(null, context),
    resetAll: resetAll.bind(null, context),

    override: override.bind(null, context),
    clearOverride: clearOverride.bind(null, context),
    overrides: listOverrides.bind(null, context),

    on (event, listener) {
      core.monitor.listen(event, listener, true)
      return limiter
    },

    off (event, listener) {
      core.monitor.listen(event, listener, false)
      return limiter
    },

    stats: () => core.monitor.snapshot(),
    health: () => core.health(),
    close: () => core.close()
  }
  return limiter
}
