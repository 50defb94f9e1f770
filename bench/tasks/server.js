// One contender behind a port.
import { buildApp } from '../contenders.js'

export { cpuUs } from '../cpu-time.js'

export async function listen (options) {
  const app = await buildApp(options)
  return app.listen({ host: '127.0.0.1', port: 0 })
}
