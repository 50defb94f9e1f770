// The API for code: `app.limiter`, and what `createLimiter` gives.
import type { Limiter } from '../../../types/limiter.ts'
import { acquire } from './acquire.ts'
import type { Context } from './arguments.ts'
import { inspectingCalls } from './inspect.ts'
import { overrideCalls } from './override.ts'
import { steeringCalls } from './steer.ts'

export function limiterOver (context: Context): Limiter<unknown, string> {
  const { core } = context
  const limiter: Limiter<unknown, string> = {
    acquire: (policies, key, options) => acquire(context, policies, key, true, options),
    tryAcquire: (policies, key, options) => acquire(context, policies, key, false, options),
    ...inspectingCalls(context),
    ...steeringCalls(context),
    ...overrideCalls(context),

    on (event, listener) {
      core.monitor.listen(event, listener, true)
      return limiter
    },

    off (event, listener) {
      core.monitor.listen(event, listener, false)
      return limiter
    },

    stats: () => core.monitor.snapshot(core.report.isDown),
    health: () => core.health(),
    close: () => core.close()
  }
  return limiter
}
