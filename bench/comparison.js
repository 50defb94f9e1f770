// A part whose report sets our figures beside the peers'.
import { number, table, times } from './format.js'
import { earlier, OURS, PEERS } from './names.js'
import { column, median, medianRatio } from './statistics.js'

/**
 * A row names the `field` of the samples that it shows, and our entrant, `own`. With `above`, that entrant's figure is
 * taken off within each round, where both had the same machine. `peers` tells which of the peers' entrants count.
 */
function figuresOf (samples, { field, above, own = OURS, peers = () => true }) {
  const figure = name => median(samples[name].map((sample, round) => sample[field] - (above ? samples[above][round][field] : 0)))
  // A difference can be near 0 in one round, so differences are compared by their medians.
  const ratio = (name, other) => above ? figure(name) / figure(other) : medianRatio(samples[name], samples[other], field)
  const cost = (name, other) => field === 'perSecond' ? 1 / ratio(name, other) : ratio(name, other)
  const best = names => names.toSorted((one, other) => cost(own, other) - cost(own, one))[0]
  const bestOfEach = PEERS.map(peer => best(Object.keys(samples).filter(name => name.startsWith(peer) && peers(name))))
  const bestPeer = best(bestOfEach.filter(Boolean))
  return {
    figures: [own, ...bestOfEach].map(name => name in samples ? figure(name) : undefined),
    ofBestPeer: bestPeer && ratio(own, bestPeer),
    ofEarlierCost: earlier(own) in samples ? cost(own, earlier(own)) : undefined
  }
}

/** Each measurement has `run(settings)`, which gives each entrant's samples, its default `rounds`, and its `rows`. */
export function comparison (measurements, { programs } = {}) {
  const rowsOf = results => Object.keys(results).flatMap(name => measurements[name].rows
    // --only may have left our entrant out.
    .filter(({ own = OURS }) => own in results[name])
    .map(row => ({ ...row, ...figuresOf(results[name], row) })))

  return {
    programs,
    measurements: Object.keys(measurements),

    async run ({ names = Object.keys(measurements), ...settings }) {
      const results = {}
      for (const name of names) results[name] = await measurements[name].run({ ...settings, rounds: settings.rounds ?? measurements[name].rounds })
      return results
    },

    report (results) {
      const headings = ['', OURS, ...PEERS, "Of the best peer's"]
      const rows = rowsOf(results).map(({ what, figures, ofBestPeer }) =>
        [what, ...figures.map(figure => figure === undefined ? '' : number(figure)), ofBestPeer ? times(ofBestPeer) : ''])
      const isFilled = (_, index) => rows.some(row => row[index] !== '')
      return table(headings.filter(isFilled), rows.map(row => row.filter(isFilled)))
    },

    changes: results => rowsOf(results).filter(({ ofEarlierCost }) => ofEarlierCost !== undefined).map(({ what, ofEarlierCost }) => [what, ofEarlierCost]),

    spreads: results => Object.entries(results).flatMap(([measurement, entrants]) => Object.entries(entrants).map(([name, samples]) =>
      `  ${measurement}, ${name}: ${Object.keys(samples[0]).map(field => `${field} ${spread(column(samples, field))}`).join(', ')}`)).join('\n')
  }
}

const spread = values => number(median(values)) + (values.length > 1 ? ` (${number(Math.min(...values))} to ${number(Math.max(...values))})` : '')
