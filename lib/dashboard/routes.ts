// The JSON routes, which docs/dashboard.md lists. A key travels only in a body, since URLs are logged.
import { hostname } from 'node:os'
import type { FastifyInstance, FastifyRequest } from 'fastify'
import type { OverrideList, Overview } from '../../types/dashboard.ts'
import type { OverrideValues, PolicyInfo } from '../../types/limiter.ts'
import type { Duration } from '../../types/policy.ts'
import { LimiterError, show } from '../errors.ts'
import { validate } from '../options/validate.ts'
import { anything, fieldsOf } from '../schema.ts'
import { isHashed, lookUp, overridesOf, scanner, type AnyLimiter } from './keys.ts'
import { Traffic } from './traffic.ts'

/** No limit applies, so that nothing locks out the operator. `hide` keeps a route out of @fastify/swagger. */
export const UNLIMITED = { config: { rateLimit: false }, schema: { hide: true } as object } as const

const KEY_OVERRIDES_LISTED = 200

const STATUS_OF: Partial<Record<LimiterError['code'], number>> = {
  FST_LIMITER_INVALID_ARGUMENT: 400,
  FST_LIMITER_UNKNOWN_POLICY: 404,
  FST_LIMITER_OVERRIDES_OFF: 409,
  FST_LIMITER_TOO_MANY_OVERRIDES: 409,
  FST_LIMITER_NO_KEY_LISTING: 501
}

/** The fields that routes take. The limiter checks their values. */
interface Input {
  policy: string
  key: string
  everybody: unknown
  values: OverrideValues
  duration: Duration
}

const badInput = (message: string): LimiterError => new LimiterError('INVALID_ARGUMENT', message)

export function addJsonRoutes (app: FastifyInstance, readOnly: boolean): void {
  const limiter = app.limiter as AnyLimiter
  const traffic = new Traffic(limiter)
  const scan = scanner(limiter)

  // Bodies stay text until a request is authorized, so that a stranger gets 403 whatever they send.
  app.removeAllContentTypeParsers()
  app.addContentTypeParser('*', { parseAs: 'string' }, (_request, text, done) => done(null, text))

  // An app's own error handler may hide the limiter's messages.
  app.setErrorHandler((error, _request, reply) => {
    if (!(error instanceof LimiterError)) throw error
    return reply.code(STATUS_OF[error.code] ?? error.statusCode).send({ code: error.code, message: error.message })
  })

  const get = (url: string, action: (query: Input) => unknown): unknown =>
    app.get(url, UNLIMITED, async request => action(request.query as Input))

  const post = (url: string, fields: Array<keyof Input>, action: (input: Input, request: FastifyRequest) => unknown) =>
    app.post(url, UNLIMITED, async request => action(parseBody(request, fields), request))

  function change (name: string, fields: Array<keyof Input>, action: (input: Input) => unknown): void {
    post(`/${name}`, ['policy', ...fields], async (input, request) => {
      await action(input)
      const { policy, values, duration, everybody } = input
      request.log.warn({ change: name, policy, values, duration, everybody },
        'fastify-limiter: a change was made through the dashboard')
      return { done: true }
    })
  }

  get('/overview', () => overview(limiter, traffic, readOnly))
  get('/policy', ({ policy }) => traffic.detailsOf(policyNamed(limiter, policy)))
  get('/overrides', () => listOverrides(limiter))
  post('/lookup', ['key'], ({ key }) => lookUp(limiter, textOf(key)))
  post('/scan', ['policy'], ({ policy }) => scan(policy))
  if (readOnly) return

  change('override', ['key', 'everybody', 'values', 'duration'], input =>
    limiter.override(input.policy, input.values, { ...targetOf(input), duration: input.duration }))
  change('clear-override', ['key', 'everybody'], input => limiter.clearOverride(input.policy, targetOf(input)))
  change('reset', ['key'], ({ policy, key }) => limiter.reset(policy, key))
  change('block', ['key', 'duration'], ({ policy, key, duration }) => {
    if (isHashed(textOf(key))) throw badInput('a key in its stored form cannot be locked out. Suspend it with max: 0.')
    return limiter.block(policy, key, duration)
  })
  change('restart-curve', [], ({ policy }) => traffic.restartCurve(policyNamed(limiter, policy)))
}

function parseBody ({ headers, body }: FastifyRequest, fields: string[]): Input {
  // A form on another site cannot send this type.
  if (!/^application\/json\b/i.test(headers['content-type'] ?? '')) {
    throw badInput('the content-type must be application/json.')
  }
  let input
  try {
    input = JSON.parse(body as string)
  } catch {
    throw badInput('the body is not JSON.')
  }
  return validate(fieldsOf(Object.fromEntries(fields.map(name => [name, anything]))), input, 'body', 'INVALID_ARGUMENT')
}

function policyNamed (limiter: AnyLimiter, name: string): PolicyInfo {
  const policy = limiter.policies().find(policy => policy.name === name)
  if (policy === undefined) throw new LimiterError('UNKNOWN_POLICY', `no policy is named ${show(name)}.`)
  return policy
}

function textOf (key: unknown): string {
  if ((typeof key === 'string' && key !== '') || typeof key === 'number') return String(key)
  throw badInput('body.key must be text or a number.')
}

/** A key that was forgotten must not change the limit of everybody. */
function targetOf ({ key, everybody }: Input): { key?: string } {
  if (everybody === undefined && key !== undefined) return { key }
  if (everybody === true && key === undefined) return {}
  throw badInput('the body must have either a key, or "everybody": true.')
}

async function overview (limiter: AnyLimiter, traffic: Traffic, readOnly: boolean): Promise<Overview> {
  const { store, latencyMs, error } = await limiter.health()
  const stats = limiter.stats()
  return {
    process: `${hostname()}:${process.pid}`,
    readOnly,
    health: { store, latencyMs, error: error?.message },
    history: traffic.history(),
    policies: limiter.policies().map(policy => {
      const { waiting, inFlight } = stats[policy.name]
      return { ...policy, ...traffic.summaryOf(policy.name), waiting, inFlight }
    }),
    refusals: traffic.refusals()
  }
}

async function listOverrides (limiter: AnyLimiter): Promise<OverrideList> {
  const all = await overridesOf(limiter)
  if (all === undefined) return { enabled: false, total: 0, overrides: [] }
  const ofPolicies = all.filter(({ key }) => key === undefined)
  const ofKeys = all.filter(({ key }) => key !== undefined).slice(0, KEY_OVERRIDES_LISTED)
  return { enabled: true, total: all.length, overrides: [...ofPolicies, ...ofKeys] }
}
