// Where the answers differ from those of @fastify/rate-limit on purpose. The migration guide lists the same.
import peer from '@fastify/rate-limit'
import Fastify from 'fastify'
import limiter from 'fastify-limiter'
import tap from 'tap'

const handler = async () => 'ok'
const deny = async (_request, reply) => reply.code(401).send()
const header = name => request => request.headers[name]
const from = remoteAddress => ({ url: '/', remoteAddress })

/** Each has a limit of 1 and the route `GET /`. `before` and `after` run on either side of `register`. */
const DIFFERENCES = {
  "the limit runs ahead of a route's own hooks": { route: { onRequest: deny }, theirs: [401, 401], ours: [401, 429] },
  'and ahead of hooks that are added after the plugin': { after: app => app.addHook('onRequest', deny), theirs: [401, 401], ours: [401, 429] },
  'a later hook runs after both': { options: { hook: 'preParsing' }, route: { onRequest: deny }, theirs: [401, 401], ours: [401, 401] },
  '404s are counted': { requests: ['/nothing', '/'], theirs: [404, 200], ours: [404, 429] },
  'routes declared before the plugin are limited': {
    before: app => app.get('/early', handler), requests: ['/early', '/early'], theirs: [200, 200], ours: [200, 429]
  },
  'and fail where the limit has a later hook': {
    options: { hook: 'preHandler' }, before: app => app.get('/early', handler), requests: ['/early'], theirs: [200], ours: [500]
  },
  "HEAD spends the budget of its GET's own limit": {
    route: { config: { rateLimit: {} } }, requests: ['/', { method: 'HEAD', url: '/' }], theirs: [200, 200], ours: [200, 429]
  },
  'refusals are not charged': {
    options: { max: request => Number(request.query.max) }, requests: ['/?max=1', '/?max=1', '/?max=2'], theirs: [200, 429, 429], ours: [200, 429, 200]
  },
  'an empty key falls back to the address': {
    options: { keyGenerator: header('x-user') }, requests: [from('192.0.2.1'), from('192.0.2.2')], theirs: [200, 429], ours: [200, 200]
  },
  'an address in allowList never matches a generated key': {
    options: { keyGenerator: () => '192.0.2.1', allowList: ['192.0.2.1'] }, theirs: [200, 200], ours: [200, 429]
  },
  'it matches request.ip, whatever the key': {
    options: { keyGenerator: () => 'ann', allowList: ['127.0.0.1'] }, theirs: [200, 429], ours: [200, 200]
  },
  'a built body without a statusCode keeps the 429': { options: { errorResponseBuilder: () => ({ slow: true }) }, theirs: [200, 500], ours: [200, 429] },
  'so does an error handler that sets no status': { after: app => app.setErrorHandler(() => 'slow'), theirs: [200, 200], ours: [200, 429] },
  'a function that gives nonsense fails the request': { options: { max: () => undefined }, theirs: [200, 200], ours: [500, 500] },
  'max: 0 promises no retry': { options: { max: 0 }, requests: ['/'], read: ({ headers }) => headers['retry-after'], theirs: ['60'], ours: [undefined] }
}

async function answers (plugin, { options, before, after, route = {}, requests = ['/', '/'], read = ({ statusCode }) => statusCode }) {
  const app = Fastify()
  before?.(app)
  await app.register(plugin, { max: 1, timeWindow: '1 minute', ...options })
  after?.(app)
  app.get('/', { ...route }, handler)
  const found = []
  for (const request of requests) found.push(read(await app.inject(request)))
  await app.close()
  return found
}

for (const [name, difference] of Object.entries(DIFFERENCES)) {
  tap.test(name, async t => {
    t.strictSame(await answers(peer, difference), difference.theirs, '@fastify/rate-limit')
    t.strictSame(await answers(limiter, difference), difference.ours, 'fastify-limiter')
  })
}
