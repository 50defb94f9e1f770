import Fastify from 'fastify'
import { OURS } from '../names.js'
import { importEntry } from '../release.js'

const withRoute = app => app.get('/', async () => 'hello')

export async function timeStartUp ({ contender, release }) {
  // A first app, so that what Fastify loads and compiles for itself is not counted.
  await withRoute(Fastify().register(async () => {})).ready()
  const app = Fastify()
  // Wall time, since CPU time would count V8's background threads, which delay no start-up.
  const start = performance.now()
  await app.register(contender === OURS ? importEntry(release) : import(contender), { max: 100, timeWindow: '1 minute' })
  await withRoute(app).ready()
  return { ms: performance.now() - start }
}
