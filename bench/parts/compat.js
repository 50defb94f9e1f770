// The compat entry against the plugin that it stands in for, with the same options.
import { compare, compareAddedCpu } from '../comparison.js'
import { plain } from '../entrants.js'
import { overHttp } from '../http.js'
import { inProcess } from '../in-process.js'
import { COMPAT, PEER } from '../names.js'

const entrants = plain(PEER, COMPAT)
const pair = { own: COMPAT, others: [PEER] }

export const compatCpu = {
  rounds: 60,
  run: settings => inProcess({ entrants }, settings),
  rows: results => ({ memory: compareAddedCpu(results, { what: `CPU added, \`${COMPAT}\``, ...pair }) })
}

export const compatRedis = {
  rounds: 4,
  run: settings => overHttp({ entrants, onRedis: true }, settings),
  rows: results => ({ redis: compare(results, { what: `Requests a second, \`${COMPAT}\``, field: 'perSecond', ...pair }) })
}
