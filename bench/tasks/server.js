// One contender behind a port.
import { subscribe } from 'node:diagnostics_channel'
import { buildApp } from '../contenders.js'

let writes = 0

// The only outgoing sockets are those to Redis. A corked socket's writes reach `_writev` as one.
subscribe('net.client.socket', ({ socket }) => {
  for (const method of ['_write', '_writev']) {
    const write = socket[method]
    socket[method] = (...parameters) => {
      writes++
      return write.apply(socket, parameters)
    }
  }
})

export const socketWrites = () => writes

export async function listen (options) {
  const app = await buildApp(options)
  return app.listen({ host: '127.0.0.1', port: 0 })
}
