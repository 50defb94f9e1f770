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

    peek: (policy, key, options) => peek(context, policy, key, options),
    usage: (policies, requestOrKey) => usage(context, policies, requestOrKey),
    list: (policy, options) => list(context, policy, options),
    policies: () => [...context.policies.values()].map(policy => describePolicy(context, policy)),

    charge: (policy, key, cost, options) => chargeOrRefund(context, 'charge', policy, key, cost, options),
    refund: (policy, key, cost = 1, options) => chargeOrRefund(context, 'refund', policy, key, cost, options),
    block: (policy, key, duration) => blockOrPause(context, 'block', policy, key, duration),
    pause: (policy, key, duration) => blockOrPause(context, 'pause', policy, key, duration),
    reset: (policy, key) => reset(context, policy, key),
    resetAll: policy => resetAll(context, policy),

    override: (policy, values, options) => override(context, policy, values, options),
    clearOverride: (policy, options) => clearOverride(context, policy, options),
    overrides: policy => listOverrides(context, policy),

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
