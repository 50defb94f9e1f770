// Set-ups that start, but do not do what their author meant.
import type { FastifyInstance } from 'fastify'
import type { PluginOptions } from '../../types/options.ts'
import type { Monitor } from '../limiter/monitor.ts'
import type { Routes } from './routes.ts'

const CORS = '@fastify/cors'

/** `redis: app.redis` is undefined where it was read before @fastify/redis had loaded. */
export function warnOfEarlyRedis (app: FastifyInstance, options: PluginOptions, monitor: Monitor): void {
  if (!('redis' in options && options.redis === undefined && options.store === undefined && 'redis' in app)) return
  monitor.warn('options.redis is undefined, so each process counts in its own memory. ' +
    "Write store: 'redis' to use @fastify/redis, or redis: null if you mean it.")
}

/** Call it while the plugin loads. It checks at `onReady`, when all plugins have loaded. */
export function warnOfLateCors (app: FastifyInstance, routes: Routes, monitor: Monitor): void {
  if (app.hasPlugin(CORS)) return
  app.addHook('onReady', async () => {
    if (!routes.seen.some(({ scope, plan }) => plan.stages.onRequest !== undefined && scope.hasPlugin(CORS))) return
    monitor.warn(`${CORS} is registered after this plugin, so preflights are counted and a browser cannot read ` +
      `the 429, which has no CORS headers. Register ${CORS} first.`)
  })
}
