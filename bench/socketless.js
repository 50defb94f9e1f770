import { EventEmitter } from 'node:events'

/** As much of a ServerResponse as Fastify and a limiter use. */
class Response extends EventEmitter {
  statusCode = 200
  writableEnded = false
  writableFinished = false
  socket = {}
  getHeader () {}
  hasHeader () { return false }
  removeHeader () {}
  writeHead (statusCode) { this.statusCode = statusCode }
  end () {
    this.writableEnded = this.writableFinished = true
    this.emit('finish')
    this.emit('close')
  }
}

/** Puts a request straight to the app's router, and gives the status. */
export function request (app, remoteAddress) {
  return new Promise(resolve => {
    const response = new Response().on('finish', () => resolve(response.statusCode))
    app.routing({ method: 'GET', url: '/', headers: {}, httpVersionMajor: 1, socket: { remoteAddress } }, response)
  })
}
