// A TCP relay between a test's pool and its PostgreSQL, which can be slow, freeze or hang up.
import { once } from 'node:events'
import { connect, createServer } from 'node:net'
import { HOST } from '../../helpers/redis-server.js'

/** Gives the `place` behind the relay. Each answer of the server is held for `roundTripMs`. */
export async function startRelay (t, { connection }, { roundTripMs = 0 } = {}) {
  const sockets = new Set()
  const relay = {
    /** While it is true, connections are accepted and nothing is passed on, as by a stopped server. */
    isFrozen: false,
    /** While it is true, a connection is cut as soon as it is used. */
    isAway: false,
    /** This many of the next transactions that name `text` are committed, and then get no answer but a hang-up. */
    hangUps: { text: '', left: 0 }
  }

  const server = createServer({ noDelay: true }, client => {
    const upstream = connect({ host: connection.host, port: connection.port, noDelay: true })
    const later = act => roundTripMs > 0 ? setTimeout(act, roundTripMs) : act()
    let hasText = false
    let hangsUp = false
    client.on('close', () => upstream.destroy()).on('data', chunk => {
      if (relay.isAway) return client.destroy()
      if (relay.isFrozen) return
      if (chunk.includes('BEGIN')) hasText = chunk.includes(relay.hangUps.text)
      if (relay.hangUps.left > 0 && hasText && chunk.includes('COMMIT')) {
        relay.hangUps.left--
        hangsUp = true
      }
      upstream.write(chunk)
    })
    upstream.on('close', () => later(() => client.end())).on('data', chunk => {
      if (hangsUp && chunk.includes('COMMIT')) client.destroy()
      else if (!relay.isFrozen) later(() => client.write(chunk))
    })
    for (const socket of [client, upstream]) sockets.add(socket.on('error', () => {}))
  })
  await once(server.listen(0, HOST), 'listening')

  relay.place = { connection: { ...connection, port: server.address().port } }
  relay.close = () => {
    server.close()
    for (const socket of sockets) socket.destroy()
  }
  t.teardown(relay.close)
  return relay
}
