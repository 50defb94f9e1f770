// Plays a script from start-up to the last close, and gives the log of what happened.
import { epochOf, useVirtualTime } from './globals.js'
import { keyOf } from '../script.js'
import { startApp } from './app.js'
import { send, steer } from './clients.js'
import { EventLoop } from './event-loop.js'
import { inject } from './faults.js'
import { Host } from './host.js'
import { nodesOf } from './stores.js'

/** Start-up is over by then, and the script's own time begins. */
const START_MS = 1000
/** Longer than any request may wait, at two hooks. */
const PATIENCE_MS = 400_000
/** Time for a store to recover and hear of all that it missed. */
const QUIET_MS = 5000

/** `redis` is a client of the real server that runs the scripts. */
export async function play (script, { redis, log, reached, onRunaway }) {
  const loop = new EventLoop(onRunaway)
  const epoch = epochOf(script)
  const world = {
    script,
    loop,
    redis,
    reached,
    requests: new Map(),
    storeTime: () => Math.floor(epoch + loop.now),
    log: (type, details) => log.push({ at: loop.now, type, ...details })
  }
  world.nodes = nodesOf(world)
  world.hosts = script.latenciesMs.map((latencyMs, number) => new Host(world, number, latencyMs))
  useVirtualTime(loop, epoch)
  await loop.runUntil(lifeOf(world))
}

async function lifeOf (world) {
  const { loop, hosts, nodes, script } = world
  for (const node of nodes) await node.loseData()
  await Promise.all(hosts.map(host => host.run(undefined, async () => { host.app = await startApp(world, host) })))

  const inTime = act => (action, number) => loop.sleep(START_MS + action.at - loop.now).then(() => act(world, action, number))
  const actions = [...script.faults.map(inTime(inject)), ...script.calls.map(inTime(steer)), ...script.requests.map(inTime(send))]
  await Promise.race([Promise.all(actions), loop.sleep(PATIENCE_MS)])
  await loop.sleep(QUIET_MS)

  for (const host of hosts) await host.run(undefined, () => audit(world, host))
  await Promise.race([Promise.all(hosts.map(host => host.close())), loop.sleep(QUIET_MS)])
  await loop.sleep(QUIET_MS)
  for (const host of hosts) {
    host.log('left over', { timers: loop.timersOf(host).map(timer => timer.describe()), subscribers: host.subscribers.size })
  }
}

/** Logs what the limiter itself says, now that all traffic has ended. */
async function audit ({ script }, host) {
  const { limiter } = host.app
  host.log('stats', { stats: limiter.stats() })
  const users = [...script.requests.filter(({ clients }) => clients !== 'a crowd'), ...script.calls]
  const peeks = script.named.flatMap(policy => [...new Set(users.map(user => keyOf(policy, user)))].map(async key => {
    const { used, queued, degraded } = await limiter.peek(policy.name, key)
    host.log('peeked', { policy: policy.name, key, used, queued, degraded })
  }))
  await Promise.all(peeks)
}
