import Fastify from 'fastify'
import { cpuUs } from '../cpu-time.js'
import { OURS } from '../names.js'
import { importEntry } from '../release.js'

const withRoute = app => app.get('/', async () => 'hello')

export async function timeStartUp ({ contender, release }) {
  // A first app, so that what Fastify loads and compiles for itself is not counted.
  await withRoute(Fastify().register(async () => {})).ready()
  const app = Fastify()
  const [start, cpuBefore] = [performance.now(), cpuUs()]
  await app.register(contender === OURS ? importEntry(release) : import(contender), { max: 100, timeWindow: '1 minute' })
  await withRoute(app).ready()
  return { ms: performance.now() - start, cpuMs: (cpuUs() - cpuBefore) / 1000 }
}
