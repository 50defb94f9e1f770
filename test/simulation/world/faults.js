// What can go wrong around lib. Each fault is logged, so that the checks know what it excuses.

/** Faults of the links to one node of the store. */
const ofLink = {
  stall: (link, until) => link.stall(until),
  'late replies': (link, until) => link.holdReplies(until),
  disconnect: (link, until) => link.disconnect(until),
  errors: (link, until) => link.answerWithErrors(until),
  'data loss': (link, until) => link.disconnect(until)
}

const ofProcess = {
  freeze (host, { forMs }, now) { host.frozenUntil = Math.max(host.frozenUntil, now + forMs) },
  'clock step' (host, { byMs }) { host.clockOffsetMs += byMs },
  death: host => host.die()
}

export async function inject (world, fault) {
  const { loop, hosts, nodes } = world
  const { step, forMs = 0, byMs } = fault
  if (step === 'close') return hosts[fault.process].close()
  if (step in ofLink && nodes.length === 0) return

  const process = step === 'data loss' ? undefined : fault.process
  world.log('fault', { step, process, forMs, byMs })
  if (step in ofProcess) {
    ofProcess[step](hosts[process], fault, loop.now)
  } else {
    const node = fault.node % nodes.length
    for (const host of process === undefined ? hosts : [hosts[process]]) ofLink[step](host.links[node], loop.now + forMs)
    if (step === 'data loss') await nodes[node].loseData()
  }
  await loop.sleep(forMs)
}
