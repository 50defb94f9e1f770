// An entrant is a name, and the options of `buildApp`.
import { ALGORITHMS, COMPAT, earlier, OURS, PEER, PEERS } from './names.js'

export const plain = (...contenders) => Object.fromEntries(contenders.map(contender => [contender, { contender }]))

export const algorithms = Object.fromEntries(ALGORITHMS.map(algorithm => [algorithm, { contender: OURS, algorithm }]))

// A peer enters once for each way to wire it, under a name that starts with its own. Its best figure counts.
export const memoryPeers = { ...plain(...PEERS), [`${PEER}, raw address`]: { contender: PEER, rawAddress: true } }

export const redisPeers = {
  ...plain(...PEERS),
  ...Object.fromEntries(PEERS.map(contender => [`${contender}, auto-pipelined`, { contender, autoPipelining: true }]))
}

const isOurs = ({ contender = OURS }) => contender === OURS || contender === COMPAT

/** Ours that match `only`, each followed by its twin on `release` if there is one, and the peers unless they are left out. */
export function chosen (entrants, { only, release, peers }) {
  return Object.fromEntries(Object.entries(entrants)
    .filter(([name, options]) => isOurs(options) ? only.test(name) : peers)
    .flatMap(([name, options]) => release && isOurs(options) ? [[name, options], [earlier(name), { ...options, release }]] : [[name, options]]))
}
