// fastify-limiter/dashboard: who may see the page and its JSON routes. All of it uses only the public API.
import type { FastifyPluginAsync, FastifyRequest } from 'fastify'
import type { DashboardOptions } from '../../types/dashboard.ts'
import '../../types/fastify.ts'
import { LimiterError } from '../errors.ts'
import { validate, type Checked } from '../options/validate.ts'
import { anything, boolean, callback, fieldsOf } from '../schema.ts'
import { html, scriptHash, styleHash } from './assets.js'
import { addJsonRoutes, UNLIMITED } from './routes.ts'

const optionsSchema = fieldsOf(
  { authorize: callback, readOnly: boolean, prefix: anything, logLevel: anything, logSerializers: anything },
  ['authorize']
)

const HEADERS = {
  'content-security-policy': `default-src 'none'; script-src ${scriptHash}; style-src ${styleHash}; img-src data:; ` +
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; " +
    "require-trusted-types-for 'script'",
  'cache-control': 'no-store',
  'referrer-policy': 'same-origin',
  'x-content-type-options': 'nosniff'
}

const NOT_AUTHORIZED = 'You may not use this dashboard. Sign in to the app as somebody who may, and reload.'

const dashboard: FastifyPluginAsync<DashboardOptions> = async (app, given) => {
  const options = validate<Checked<DashboardOptions>>(optionsSchema, given, "the dashboard's options")
  if (!app.hasDecorator('limiter')) {
    throw new LimiterError('INVALID_OPTION',
      'the dashboard finds no app.limiter. Register fastify-limiter first, in the same scope or one around it.')
  }

  // The last hook before the handler, so that `authorize` sees the user wherever the app signs them in.
  app.addHook('preHandler', async (request, reply) => {
    reply.headers(HEADERS)
    if (await isAuthorized(request, options)) return
    const isForPerson = request.headers.accept?.includes('text/html')
    return reply.code(403).send(isForPerson ? NOT_AUTHORIZED : { message: NOT_AUTHORIZED })
  })

  app.get('/', UNLIMITED, (_request, reply) => reply.type('text/html; charset=utf-8').send(html))

  await app.register(async api => {
    api.addHook('preHandler', async (request, reply) => {
      if (!isFromAnotherSite(request)) return
      request.log.warn('fastify-limiter: the dashboard refused a request from another site')
      return reply.code(403).send({ message: 'The dashboard takes no requests from another site.' })
    })
    addJsonRoutes(api, options.readOnly ?? false)
  }, { prefix: '/api' })
}

async function isAuthorized (request: FastifyRequest, { authorize }: DashboardOptions): Promise<boolean> {
  try {
    return await authorize(request) === true
  } catch (err) {
    request.log.warn({ err }, "fastify-limiter: the dashboard's authorize threw, so the request is refused")
    return false
  }
}

/** Browsers send `Sec-Fetch-Site` to HTTPS and localhost, and `Origin` elsewhere. curl sends neither. */
function isFromAnotherSite ({ headers: { 'sec-fetch-site': site, origin }, host }: FastifyRequest): boolean {
  if (site !== undefined) return site !== 'same-origin' && site !== 'none'
  return origin !== undefined && origin !== `http://${host}` && origin !== `https://${host}`
}

export default dashboard
export { dashboard }

export type {
  Curve, DashboardOptions, KeyReport, OverrideList, Overview, PolicyDetails, Scan
} from '../../types/dashboard.ts'
