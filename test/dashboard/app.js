import Fastify from 'fastify'
import limiter from 'fastify-limiter'
import dashboard from 'fastify-limiter/dashboard'

/** No window ends while a test runs in real time. */
export const API = { max: 3, timeWindow: '1 hour' }

/** An app with a dashboard at /limits. `get` and `post` call its JSON routes, and `logs` holds its warnings. */
export async function appWithDashboard (t, limiterOptions, options, prepare) {
  const logs = []
  const app = Fastify({
    logger: { level: 'warn', stream: { write: line => logs.push(JSON.parse(line)) } },
    // A browser may open a connection at any time, and leave it unused.
    forceCloseConnections: true
  })
  t.teardown(() => app.close())
  await app.register(limiter, { policies: { api: API }, overrides: true, ...limiterOptions })
  await prepare?.(app)
  await app.register(dashboard, { prefix: '/limits', authorize: () => true, ...options })
  await app.ready()
  return {
    app,
    logs,
    get: async route => (await app.inject(`/limits/api/${route}`)).json(),
    post: (route, body, headers) => app.inject({ method: 'POST', url: `/limits/api/${route}`, body, headers }),
    /** Gives how many of the requests were refused. */
    async send (policy, key, times = 1, options = {}) {
      let refused = 0
      while (times-- > 0) if (!(await app.limiter.tryAcquire(policy, key, options)).allowed) refused++
      return refused
    }
  }
}
