import { LimiterError } from '../errors.ts'
import type { Options } from './validate.ts'

/** The options of @fastify/rate-limit that have another form here. Its migration page lists the same. */
export const REPLACEMENTS: Readonly<Record<string, string>> = {
  ban: "block: { after: 3, duration: '1 minute', statusCode: 403 }",
  onBanReach: "app.limiter.on('blocked', listener)",
  continueExceeding: "block: { duration: '1 minute', extend: true }",
  exponentialBackoff: "block: { duration: '1 minute', factor: 2, maxDuration: '1 hour' }",
  groupId: 'a named policy: policies: { group: { max, timeWindow } }, ' +
    "and config: { rateLimit: 'group' } on each route",
  skipOnError: "onStoreError: 'allow' (or 'reject'; the default is 'fallback')",
  nameSpace: 'store: new RedisStore({ client, prefix })',
  cache: 'store: new MemoryStore({ maxKeys })',
  addHeaders: 'headers: false, and onRejected to set or remove single headers',
  addHeadersOnExceeding: 'headers: false, and onRejected to set headers on refusals alone',
  enableDraftSpec: "headers: 'draft-6'",
  onExceeding: "app.limiter.on('allowed', listener)",
  onExceeded: "onRejected(request, reply, info), or app.limiter.on('rejected', listener)",
  store: 'store: createStore(backend), or an instance: new MemoryStore(), new RedisStore({ client })'
}

/** Options that work with @fastify/rate-limit, and that would else be reported as merely unknown or wrong. */
export function rejectReplacedOptions (options: Options, path: string): void {
  for (const [name, replacement] of Object.entries(REPLACEMENTS)) {
    // We have a `store` too, but it is never a constructor.
    if (name === 'store' ? typeof options.store !== 'function' : options[name] === undefined) continue
    const what = name === 'store' ? 'a constructor, as in' : 'an option of'
    throw new LimiterError('REPLACED_OPTION', `${path}.${name} is ${what} @fastify/rate-limit. Here, use ` +
      `${replacement}. To keep it as it is, import the plugin from 'fastify-limiter/compat'.`)
  }
}
