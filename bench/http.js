// Real HTTP on loopback: wrk, the app and Redis each in a process of their own.
import { execFile, fork } from 'node:child_process'
import { once } from 'node:events'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import { startRedis } from '../test/helpers/redis-server.js'
import { BARE, FLEXIBLE, FLOOR, OURS, PEER } from './contenders.js'
import { interleave } from './statistics.js'

export const OTHER_ALGORITHMS = ['sliding-window', 'sliding-log', 'sliding-counter', 'token-bucket', 'leaky-bucket', 'concurrency', 'calendar-window']

const plain = (...contenders) => Object.fromEntries(contenders.map(contender => [contender, { contender }]))
const pipelined = contender => ({ [`${contender}, auto-pipelined`]: { contender, autoPipelining: true } })
const algorithms = Object.fromEntries(OTHER_ALGORITHMS.map(algorithm => [algorithm, { contender: OURS, algorithm }]))

export const CASES = {
  memory: { title: 'Memory, admitted', entrants: { ...plain(BARE, FLOOR, PEER, FLEXIBLE, OURS), ...algorithms } },
  refused: { title: 'Memory, refused', clients: 100, max: 1, entrants: plain(PEER, FLEXIBLE, OURS) },
  redis: {
    title: 'Redis, admitted',
    redis: true,
    entrants: { ...plain(PEER, FLEXIBLE), ...pipelined(PEER), ...pipelined(FLEXIBLE), ...plain(OURS), 'three policies': { contender: OURS, policyCount: 3 }, ...algorithms }
  },
  flood: { title: 'Redis, a flood from 100 refused clients', redis: true, clients: 100, max: 1, entrants: plain(PEER, FLEXIBLE, OURS) },
  latency: { title: 'Redis, one connection', redis: true, connections: 1, entrants: plain(PEER, FLEXIBLE, OURS) }
}

/** Two processes of the same code can differ by a tenth for as long as they live, so each serves only a few rounds. */
const ROUNDS_PER_PROCESS = 5
const WARM_UP_SECONDS = 2
const besideThis = name => fileURLToPath(new URL(name, import.meta.url))

async function load (url, { connections = 64, clients = 10_000 }, seconds) {
  const { stdout } = await promisify(execFile)('wrk', ['-t1', `-c${connections}`, `-d${seconds}s`, '-s', besideThis('wrk.lua'), url, '--', clients])
  return JSON.parse(stdout.trim().split('\n').at(-1))
}

async function redisCounters (redis) {
  const info = await redis.command('INFO', 'cpu', 'commandstats')
  const sum = pattern => [...info.matchAll(pattern)].reduce((total, [, value]) => total + Number(value), 0)
  return { cpuSeconds: sum(/^used_cpu_(?:sys|user):([\d.]+)/gm), commands: sum(/^cmdstat_eval(?:sha)?:calls=(\d+)/gm) }
}

/** Gives each entrant's samples by its name. */
export async function runCase (benchCase, settings) {
  const results = {}
  for (let done = 0; done < settings.rounds; done += ROUNDS_PER_PROCESS) {
    const rounds = Math.min(ROUNDS_PER_PROCESS, settings.rounds - done)
    const progress = round => `round ${done + round + 1} of ${settings.rounds}`
    for (const [name, samples] of await runOnFreshProcesses(benchCase, { ...settings, rounds, progress })) (results[name] ??= []).push(...samples)
  }
  return results
}

async function runOnFreshProcesses (benchCase, { rounds, seconds, only, progress }) {
  const { title, max } = benchCase
  const entrants = Object.entries(benchCase.entrants).filter(([name]) => only.test(name)).map(([name, options]) => ({ name, options }))
  try {
    for (const entrant of entrants) {
      // A server each, so that none pays for another's keys.
      entrant.redis = benchCase.redis ? await startRedis() : undefined
      entrant.child = fork(besideThis('server.js'), [JSON.stringify({ ...entrant.options, max, redisUrl: entrant.redis?.url })])
      entrant.url = (await once(entrant.child, 'message'))[0]
      console.error(`${title}: warming up ${entrant.name}`)
      // At full load in any case, so that the code is compiled and every key exists.
      await load(entrant.url, { clients: benchCase.clients }, WARM_UP_SECONDS)
    }

    const samples = await interleave(entrants, rounds, async ({ name, url, redis }, round) => {
      const before = redis && await redisCounters(redis)
      const { requests, microseconds, refused, failed, medianLatency } = await load(url, benchCase, seconds)
      const after = redis && await redisCounters(redis)
      if (failed > 0 || refused !== (max === 1 ? requests : 0)) throw new Error(`${title}, ${name}: ${refused} of ${requests} refused, ${failed} failed`)

      const perSecond = requests / microseconds * 1e6
      console.error(`${title}, ${progress(round)}: ${name} ${Math.round(perSecond)}/s`)
      return {
        perSecond,
        medianLatency,
        redisCpu: redis && (after.cpuSeconds - before.cpuSeconds) / requests * 1e6,
        commands: redis && (after.commands - before.commands) / requests * 1000
      }
    })
    return entrants.map(({ name }, index) => [name, samples[index]])
  } finally {
    for (const { child, redis } of entrants) {
      child?.kill()
      await redis?.stop()
    }
  }
}
