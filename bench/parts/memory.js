// What the memory store costs.
import { comparison } from '../comparison.js'
import { algorithms, chosen, memoryPeers, plain } from '../entrants.js'
import { overHttp } from '../http.js'
import { inProcess } from '../in-process.js'
import { ALGORITHMS, COMPAT, FLEXIBLE, FLOOR, HEADERS_ONLY, OURS, PEER, PEERS, REFUSAL_ONLY } from '../names.js'
import { takeTurns } from '../rounds.js'

export const admissions = { ...memoryPeers, ...plain(FLOOR), ...algorithms, overrides: { contender: OURS, overrides: true }, ...plain(COMPAT) }
export const refusals = { ...plain(PEER, FLEXIBLE, FLOOR, OURS), [`${PEER}, plain errors`]: { contender: PEER, plainErrors: true, rawAddress: true } }

export const admissionRows = field => [
  ...ALGORITHMS.map(own => ({ what: own, own })),
  { what: 'fixed-window, with 100,000 overrides', own: 'overrides' },
  { what: `\`${COMPAT}\``, own: COMPAT }
].map(row => ({ ...row, field, above: HEADERS_ONLY }))

export const refusalRows = field => [
  { what: 'A refusal' },
  { what: `A refusal, against the default error of ${PEER}`, peers: name => name === PEER }
].map(row => ({ ...row, field, above: REFUSAL_ONLY }))

export const cpu = comparison({
  admissions: { rounds: 36, run: settings => inProcess({ entrants: admissions, baseline: HEADERS_ONLY }, settings), rows: admissionRows('cpuNs') },
  refusals: { rounds: 24, run: settings => inProcess({ entrants: refusals, baseline: REFUSAL_ONLY, max: 1 }, settings), rows: refusalRows('cpuNs') }
})

const onceInEachProcess = (entrants, module, task) => settings =>
  takeTurns(chosen(entrants, settings), { rounds: settings.rounds, roundsPerProcess: 1 }, async (options, scope) => {
    const call = await scope.worker(module)
    return () => call(task, options)
  })

export const memory = comparison({
  http: {
    rounds: 6,
    run: settings => overHttp({ entrants: plain(...PEERS, FLOOR, OURS) }, settings),
    rows: [{ what: 'Requests a second over HTTP', field: 'perSecond' }]
  },
  keySize: {
    rounds: 1,
    run: onceInEachProcess(plain(...PEERS, FLOOR, OURS), 'key-size', 'weighKeys'),
    rows: [{ what: 'Bytes for each IPv4 key', field: 'bytes' }]
  },
  importTime: {
    rounds: 7,
    run: onceInEachProcess(plain(...PEERS, OURS), 'import-time', 'timeImport'),
    rows: [{ what: 'Import, ms', field: 'importMs' }]
  }
}, { programs: ['wrk'] })
