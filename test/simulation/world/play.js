// Plays a script from start-up to the last close, and gives the log of what happened.
import { epochOf, useVirtualTime } from './globals.js'
import { requestFor, startApp } from './app.js'
import { send, steer, warmUp } from './clients.js'
import { EventLoop } from './event-loop.js'
import { inject } from './faults.js'
import { Host } from './host.js'
import { keysOf, Observer } from './observer.js'
import { nodesOf } from './stores.js'

/** Longer than any request may wait, at two hooks. */
const PATIENCE_MS = 400_000
/** Time for a store to recover and hear of all that it missed. */
const QUIET_MS = 2500
/** Longer than any close may take. */
const CLOSING_MS = 10_000

/** `redis` is a client of the real server that runs the scripts. */
export async function play (script, { redis, log, reached, onRunaway }) {
  const loop = new EventLoop(onRunaway)
  const epoch = epochOf(script)
  const world = {
    script,
    loop,
    redis,
    reached,
    entries: log,
    requests: new Map(),
    /** A handler may outlive its client. */
    workEndsAt: 0,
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
  const observer = new Observer(world)
  await observer.start()

  const inTime = act => (action, number) => loop.sleep(script.startMs + action.at - loop.now).then(() => act(world, action, number))
  const actions = [...script.faults.map(inTime(inject)), ...script.calls.map(inTime(steer)), ...script.requests.map(inTime(send))]
  script.warmUps.forEach(inTime(warmUp))
  loop.sleep(script.startMs - loop.now).then(() => observer.watch())
  await Promise.race([Promise.all(actions), loop.sleep(PATIENCE_MS)])
  do await loop.sleep(QUIET_MS)
  while (world.workEndsAt + QUIET_MS > loop.now)

  await observer.close()
  for (const host of hosts) await host.run(undefined, () => audit(world, host))
  await Promise.race([Promise.all(hosts.map(host => host.close())), loop.sleep(CLOSING_MS)])
  await loop.sleep(CLOSING_MS)
  for (const host of hosts) {
    host.log('left over', { timers: loop.timersOf(host).map(timer => timer.describe()), subscribers: host.subscribers.size })
  }
}

/** Logs what the limiter itself says, now that all traffic has ended. */
async function audit ({ script }, host) {
  const { limiter } = host.app
  host.log('stats', { stats: limiter.stats() })
  const peeks = script.named.flatMap(policy => keysOf(script, policy).map(async key => {
    const { queued, degraded } = await limiter.peek(policy.name, key, requestFor(policy))
    host.log('peeked', { policy: policy.name, key, queued, degraded })
  }))
  await Promise.all(peeks)
}
