// Puts a loopback server at a distance, by delaying each direction.
import { once } from 'node:events'
import { connect, createServer } from 'node:net'
import { HOST } from '../../test/helpers/redis-server.js'

function forward (from, to, delayMs) {
  // Timers of one length fire in the order in which they were set.
  from.on('data', chunk => setTimeout(() => to.write(chunk), delayMs))
  from.on('close', () => setTimeout(() => to.end(), delayMs))
  from.on('error', () => to.destroy())
}

export async function listen ({ port, roundTripMs }) {
  const relay = createServer({ noDelay: true }, near => {
    const far = connect({ host: HOST, port, noDelay: true })
    forward(near, far, roundTripMs / 2)
    forward(far, near, roundTripMs / 2)
  })
  await once(relay.listen(0, HOST), 'listening')
  return `redis://${HOST}:${relay.address().port}`
}
