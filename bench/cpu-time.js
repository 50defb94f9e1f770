// CPU time counts the collector's threads, and leaves out the time in which another process had the core.
import { setImmediate as nextTurn } from 'node:timers/promises'

export function cpuUs () {
  const { user, system } = process.cpuUsage()
  return user + system
}

/** The CPU for each of the `count` operations of `work`. */
export async function cpuNsEach (count, work) {
  const before = cpuUs()
  await work()
  // Work that a contender has put off counts too.
  await nextTurn()
  return (cpuUs() - before) * 1000 / count
}
