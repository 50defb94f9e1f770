// What can go wrong around lib. Each fault is logged, so that the checks know what it excuses.
import { served } from './link.js'
import { Table } from './table.js'

/** A busy Redis answers this many calls of a process in each `timeout`. */
const ANSWERS_PER_TIMEOUT = 5

/** Faults of the links to one node of the store. */
const ofLink = {
  stall: (link, until) => link.stall(until),
  'late replies': (link, until) => link.holdReplies(until),
  disconnect: (link, until) => link.disconnect(until),
  // The calls of a lost connection reach the store after those of the next.
  stragglers: (link, until, { loop }) => link.disconnect((loop.now + until) / 2, until),
  busy: (link, until, { script }, node) =>
    node instanceof Table ? link.lock(until) : link.slowDown(until, script.timeout / ANSWERS_PER_TIMEOUT),
  errors: (link, until) => link.answerWithErrors(until),
  'data loss': (link, until) => link.disconnect(until)
}

const ofProcess = {
  freeze (host, { forMs }, now) { host.frozenUntil = Math.max(host.frozenUntil, now + forMs) },
  'clock step' (host, { byMs }) { host.clockOffsetMs += byMs },
  death: host => host.die()
}

/** A fault that waits for calls strikes after this long, if they do not come. */
const LONGEST_AMBUSH_MS = 500

export async function inject (world, fault) {
  const { step, process, forMs, byMs } = fault
  if (step === 'close') return world.hosts[process].close()
  if (step in ofProcess) {
    world.log('fault', { step, process, forMs, byMs })
    ofProcess[step](world.hosts[process], fault, world.loop.now)
    await world.loop.sleep(forMs)
  } else if (world.nodes.length > 0) {
    await strikeLinks(world, fault)
  }
}

async function strikeLinks (world, { step, forMs, afterCalls, relapsesAfterCalls, writes, ...fault }) {
  const { loop, hosts, nodes, script } = world
  const node = fault.node % nodes.length
  const process = step === 'data loss' ? undefined : fault.process
  const links = (process === undefined ? hosts : [hosts[process]]).map(host => host.links[node])
  if (afterCalls !== undefined) await Promise.race([served(links, afterCalls), loop.sleep(LONGEST_AMBUSH_MS)])
  world.log('fault', { step, process, node, forMs, writes })
  for (const link of links) ofLink[step](link, loop.now + forMs, world, nodes[node])
  if (step === 'data loss') await nodes[node].loseData(writes)
  await loop.sleep(forMs)
  if (relapsesAfterCalls !== undefined) await strikeLinks(world, { ...fault, step: 'disconnect', forMs: script.timeout, afterCalls: relapsesAfterCalls })
}
