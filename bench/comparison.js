// Each function gives a list of rows, which is empty if --only has left out an entrant that the row needs.
import { number, times } from './format.js'
import { FLOOR, OURS } from './names.js'
import { column, median, medianRatio } from './statistics.js'

/** Sets `own` against the best of `others`: the one with the lowest `field`, or the highest for requests a second. */
export function compare (results, { what, field, unit = '', own = OURS, others }) {
  const present = others.filter(other => results[other])
  if (!results[own] || present.length === 0) return []
  const ratioTo = other => medianRatio(results[own], results[other], field)
  const ascending = present.toSorted((one, other) => ratioTo(one) - ratioTo(other))
  const best = ascending.at(field === 'perSecond' ? 0 : -1)
  const figure = name => `${number(median(column(results[name], field)))} ${unit}`.trim()
  return [[what, figure(own), `${best}: ${figure(best)}`, times(ratioTo(best))]]
}

/**
 * The same for the CPU that a hook adds to `floor`. A shared machine has fast and slow spells, so the floor is taken
 * off within each round, where both had the same spell.
 */
export function compareAddedCpu (results, { what, own = OURS, others, floor = FLOOR }) {
  const present = others.filter(other => results[other])
  if (!results[own] || present.length === 0) return []
  const added = name => Math.round(median(results[name].map(({ cpuNs }, round) => cpuNs - results[floor][round].cpuNs)))
  const [best] = present.toSorted((one, other) => added(one) - added(other))
  return [[what, `${number(added(own))} ns`, `${best}: ${number(added(best))} ns`, times(added(own) / added(best))]]
}
