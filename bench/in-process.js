// Measures without sockets, for differences that the noise of real HTTP would hide.
import { fork } from 'node:child_process'
import { once } from 'node:events'
import { BARE, FLEXIBLE, FLOOR, OURS, PEER } from './contenders.js'
import { OTHER_ALGORITHMS } from './http.js'
import { interleave } from './statistics.js'

/** Runs `work` with a function that calls into a fresh worker process. */
async function withWorkers (count, work) {
  const children = Array.from({ length: count }, () => fork(new URL('worker.js', import.meta.url), { execArgv: ['--expose-gc'] }))
  try {
    await Promise.all(children.map(child => once(child, 'message')))
    return await work(children.map(child => (task, options) => new Promise((resolve, reject) => {
      child.removeAllListeners('exit').once('exit', () => reject(new Error(`${task} failed`)))
      child.once('message', resolve).send({ task, options })
    })))
  } finally {
    for (const child of children) child.kill()
  }
}

export const inFreshWorker = (task, options) => withWorkers(1, ([call]) => call(task, options))

/** Nanoseconds a request, by entrant and round. */
async function timeRequests (title, entrants, rounds) {
  console.error(`${title}: ${rounds} rounds`)
  const names = Object.keys(entrants)
  return withWorkers(names.length, async calls => {
    for (const [index, call] of calls.entries()) await call('prepare', entrants[names[index]])
    const samples = await interleave(calls, rounds, call => call('timeRequests'))
    return Object.fromEntries(names.map((name, index) => [name, samples[index]]))
  })
}

const each = (contenders, options) => Object.fromEntries(contenders.map(contender => [contender, { contender, ...options }]))

export async function runInProcess ({ rounds, only }) {
  const chosen = entrants => Object.fromEntries(Object.entries(entrants).filter(([name]) => only.test(name)))
  const algorithms = Object.fromEntries(OTHER_ALGORITHMS.map(algorithm => [algorithm, { contender: OURS, algorithm, family: 4 }]))
  return {
    ipv4: await timeRequests('In process, IPv4', chosen({ ...each([BARE, FLOOR, PEER, FLEXIBLE, OURS], { family: 4 }), ...algorithms }), 3 * rounds),
    ipv6: await timeRequests('In process, IPv6', chosen(each([PEER, OURS], { family: 6 })), 3 * rounds),
    normalize: await inFreshWorker('timeNormalizing')
  }
}

export async function runSizes ({ rounds }) {
  console.error('Bytes per key, and import time')
  const bytes = { 'a Map of key to number': await inFreshWorker('weighMap') }
  for (const contender of [PEER, FLEXIBLE, OURS]) bytes[contender] = await inFreshWorker('weighKeys', { contender, family: 4 })
  const packages = [PEER, FLEXIBLE, OURS]
  const imports = await interleave(packages, rounds, async name => (await once(fork(new URL('import-time.js', import.meta.url), [name]), 'message'))[0])
  return { bytes, imports: Object.fromEntries(packages.map((name, index) => [name, imports[index]])) }
}
