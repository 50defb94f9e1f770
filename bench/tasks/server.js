// One contender behind a port.
import { buildApp } from '../contenders.js'

export function cpuUs () {
  const { user, system } = process.cpuUsage()
  return user + system
}

export async function listen (options) {
  const app = await buildApp(options)
  return app.listen({ host: '127.0.0.1', port: 0 })
}
