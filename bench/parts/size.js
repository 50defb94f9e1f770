// What the package and a key weigh.
import { compare } from '../comparison.js'
import { chosen, plain } from '../entrants.js'
import { OURS, PEER, PEERS } from '../names.js'
import { takeTurns } from '../rounds.js'

function onceInEachProcess (entrants, rounds, module, task) {
  return takeTurns(entrants, { rounds, roundsPerProcess: 1 }, async (options, scope) => {
    const call = await scope.worker(module)
    return () => call(task, options)
  })
}

export const keySize = {
  rounds: 1,
  run: ({ rounds, only }) => onceInEachProcess(chosen(plain(...PEERS, OURS), only), rounds, 'key-size', 'weighKeys'),
  rows: results => ({ memory: compare(results, { what: 'Bytes for each of 200,000 IPv4 keys', field: 'bytes', others: PEERS }) })
}

export const importTime = {
  rounds: 15,
  run: ({ rounds, only }) => onceInEachProcess(chosen({ [PEER]: PEER, [OURS]: OURS }, only), rounds, 'import-time', 'timeImport'),
  rows: results => ({ memory: compare(results, { what: 'Import', field: 'importMs', unit: 'ms', others: [PEER] }) })
}
