// An entrant is a name, which --only matches, and the options of `buildApp`.
import { OTHER_ALGORITHMS, OURS, PEERS } from './names.js'

export const plain = (...contenders) => Object.fromEntries(contenders.map(contender => [contender, { contender }]))

export const otherAlgorithms = Object.fromEntries(OTHER_ALGORITHMS.map(algorithm => [algorithm, { contender: OURS, algorithm }]))

export const redisPeers = {
  ...plain(...PEERS),
  ...Object.fromEntries(PEERS.map(contender => [`${contender}, auto-pipelined`, { contender, autoPipelining: true }]))
}

export const chosen = (entrants, only) => Object.fromEntries(Object.entries(entrants).filter(([name]) => only.test(name)))
