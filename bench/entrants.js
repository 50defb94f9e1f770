// An entrant is a name, which --only matches, and the options of `buildApp`.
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

/** Those that match `only`. With a `release`, each of ours is followed by its twin on that. */
export function chosen (entrants, { only, release }) {
  return Object.fromEntries(Object.entries(entrants)
    .filter(([name]) => only.test(name))
    .flatMap(([name, options]) => release && isOurs(options) ? [[name, options], [earlier(name), { ...options, release }]] : [[name, options]]))
}
