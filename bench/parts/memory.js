// What a request costs with the memory store.
import { compare, compareAddedCpu } from '../comparison.js'
import { otherAlgorithms, plain } from '../entrants.js'
import { overHttp } from '../http.js'
import { inProcess } from '../in-process.js'
import { algorithmOf, OTHER_ALGORITHMS, OURS, PEER, PEERS, REFUSAL_FLOOR } from '../names.js'

export const cpu = {
  rounds: 60,
  run: settings => inProcess({ entrants: { ...plain(...PEERS, OURS), ...otherAlgorithms } }, settings),
  rows: results => ({
    memory: [OURS, ...OTHER_ALGORITHMS].flatMap(own => compareAddedCpu(results, { what: `CPU added, ${algorithmOf(own)}`, own, others: PEERS }))
  })
}

export const refusal = {
  rounds: 40,
  run: settings => inProcess({ entrants: plain(PEER, OURS), floor: REFUSAL_FLOOR, max: 1 }, settings),
  rows: results => ({ memory: compareAddedCpu(results, { what: 'CPU added, a refusal', others: [PEER], floor: REFUSAL_FLOOR }) })
}

export const overrides = {
  rounds: 20,
  run: settings => inProcess({ entrants: { 'no overrides': { contender: OURS }, overrides: { contender: OURS, overrides: true } } }, settings),
  rows: results => ({ memory: compareAddedCpu(results, { what: 'CPU added, with 100,000 overrides', own: 'overrides', others: ['no overrides'] }) })
}

export const memory = {
  rounds: 32,
  run: settings => overHttp({ entrants: plain(...PEERS, OURS) }, settings),
  rows: results => ({ memory: compare(results, { what: 'Requests a second over HTTP', field: 'perSecond', others: PEERS }) })
}
