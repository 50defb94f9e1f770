// Those who use a process: HTTP clients, code that acquires, and operators who steer.
import { Duplex } from 'node:stream'
import { addressOf, isHttp, keyOf } from '../script.js'
import { requestFor, warmUpPolicies, work } from './app.js'
import { IO } from './event-loop.js'
import { served } from './link.js'

/** A longer Retry-After would only stretch the run. */
const LONGEST_RETRY_MS = 5000

export async function send (world, request) {
  const host = world.hosts[request.process]
  const { id, via, client, cost, priority, tenant } = request
  world.requests.set(id, request)
  const retryAfterMs = await host.run(request, () => {
    host.log('sent', { id, via, client, cost, priority, tenant })
    return isHttp(request) ? overHttp(world, host, request) : fromCode(world, host, request)
  })
  if (!request.retries || !(retryAfterMs <= LONGEST_RETRY_MS)) return
  await world.loop.sleep(retryAfterMs)
  await send(world, { ...request, id: `${id}'`, retries: false })
}

/** Gives a function that makes the client stay after all. */
function leaveLater ({ loop }, host, { id, leavesAfterMs, leavesAfterCalls }, leave) {
  if (leavesAfterMs === undefined) return undefined
  let stays = false
  loop.sleep(leavesAfterMs).then(async () => {
    if (leavesAfterCalls !== undefined && host.links.length > 0) await served(host.links, leavesAfterCalls).then(() => loop.sleep(0))
    if (stays) return
    host.log('left', { id })
    leave()
  })
  return () => { stays = true }
}

/** Node's own HTTP server reads the request from a stream, so a hang-up takes the path that it takes on a socket. */
function overHttp (world, host, request) {
  const { id, via, url } = request
  return new Promise(resolve => {
    const socket = new Duplex({
      read () {},
      write (chunk, _encoding, done) {
        const [head, body] = String(chunk).split('\r\n\r\n')
        done()
        if (!head.startsWith('HTTP/1.1')) return
        const status = Number(head.split(' ')[1])
        const retryAfter = /retry-after: (\d+)/i.exec(head)?.[1]
        stay?.()
        host.log('answered', { id, status, retryAfter, body: status === 500 ? body : undefined })
        world.loop.add(0, IO, () => socket.destroy())
        resolve(retryAfter * 1000)
      }
    })
    const stay = leaveLater(world, host, request, () => resolve(socket.destroy() && undefined))
    socket.remoteAddress = '203.0.113.7'
    host.app.server.emit('connection', socket)
    socket.push(`${via} ${url} HTTP/1.1\r\nhost: app\r\nx-id: ${id}\r\nx-real-ip: ${addressOf(request.client)}\r\n\r\n`)
  })
}

async function fromCode (world, host, request) {
  const { id, via, policies } = request
  const controller = new AbortController()
  const stay = via === 'acquire' ? leaveLater(world, host, request, () => controller.abort()) : undefined
  const uses = policies.map(policy => ({ policy: policy.name, key: keyOf(policy, request) }))
  const options = { ...policies.length === 1 && requestFor(policies[0]), request: { headers: { 'x-id': id } }, ...stay && { signal: controller.signal } }
  const result = await host.app.limiter[via](uses, request.client, options).catch(error => {
    if (error !== controller.signal.reason) throw error
  })
  stay?.()
  if (result === undefined) return

  const { allowed, policy, reason, retryAfterMs, degraded } = result
  if (allowed) {
    host.log('admitted', { id, stage: 0, degraded: degraded ? policies.map(({ name }) => name) : [] })
    await work(world, host, request, result).then(() => result.release(), () => result.release({ failed: true }))
  } else {
    host.log('refused', { id, policy, reason, retryAfterMs, degraded })
  }
  host.log('answered', { id })
  return allowed ? undefined : retryAfterMs
}

export function warmUp (world, { process }) {
  const host = world.hosts[process]
  return host.run(undefined, async () => {
    const silentMs = world.loop.now - Math.max(...host.links.map(link => link.lastCallAt))
    await Promise.all(warmUpPolicies(world.script).map(policy => host.app.limiter.tryAcquire(policy, `process ${process}`)))
    host.log('warmed up', { silentMs })
  })
}

export function steer (world, call, number) {
  const { step, policy: { name }, key, values, cost, askedMs } = call
  const host = world.hosts[call.process]
  const target = key === undefined ? {} : { key }
  const args = {
    override: [values, { ...target, ...askedMs && { duration: askedMs } }],
    clearOverride: [target],
    resetAll: [],
    reset: [key],
    pause: [key, askedMs],
    block: [key, askedMs]
  }[step] ?? [key, cost, requestFor(call.policy)]

  return host.run(undefined, () => {
    host.log('called', { number, step, policy: name, args })
    return host.app.limiter[step](name, ...args).then(
      () => host.log('returned', { number }),
      error => host.log('threw', { number, code: error.code, text: error.message }))
  })
}
