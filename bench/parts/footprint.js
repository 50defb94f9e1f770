// What a limiter takes to start, and to hold a key.
import { comparison } from '../comparison.js'
import { chosen, plain } from '../entrants.js'
import { OURS, PEER, PEERS } from '../names.js'
import { REDIS_SERVER } from '../page.js'
import { redisBytes } from '../redis-counters.js'
import { takeTurns } from '../rounds.js'

const KEYS_ON_REDIS = 10_000

const inFreshProcesses = (entrants, measure) => settings =>
  takeTurns(chosen(entrants, settings), { rounds: settings.rounds, roundsPerProcess: 1 }, async (entrant, scope) => () => measure(entrant, scope))

const oneCall = (module, task) => async (entrant, scope) => (await scope.worker(module))(task, entrant)

async function weighRedisKeys (entrant, scope) {
  async function bytesWith (processes) {
    const server = await scope.redis()
    const call = await scope.worker('key-size')
    // One key first, so that the script is not counted.
    await call('writeKeys', { ...entrant, redisUrl: server.url, processes: 1, keys: 1 })
    const before = await redisBytes([server])
    await call('writeKeys', { ...entrant, redisUrl: server.url, processes, keys: KEYS_ON_REDIS })
    return (await redisBytes([server]) - before) / KEYS_ON_REDIS
  }
  return { bytesWithOne: await bytesWith(1), bytesWithTen: await bytesWith(10) }
}

export const footprint = comparison({
  'start-up': {
    rounds: 15,
    run: inFreshProcesses(plain(PEER, OURS), oneCall('start-up', 'timeStartUp')),
    rows: [{ what: 'Import and register, ms', field: 'ms' }]
  },
  'memory-key': {
    rounds: 1,
    run: inFreshProcesses(plain(...PEERS, OURS), oneCall('key-size', 'weighKeys')),
    rows: [{ what: 'Bytes a key, memory', field: 'bytes' }]
  },
  'redis-key': {
    rounds: 1,
    run: inFreshProcesses(plain(...PEERS, OURS), weighRedisKeys),
    rows: [{ what: 'Bytes a key, Redis', field: 'bytesWithOne' }, { what: 'The same, ten processes', field: 'bytesWithTen' }]
  }
}, { programs: [REDIS_SERVER] })
