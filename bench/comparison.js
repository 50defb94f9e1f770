// Each function gives a list of rows, which is empty if --only has left out an entrant that the row needs.
import { number, times } from './format.js'
import { FLOOR, OURS } from './names.js'
import { column, median, medianRatio, quantile } from './statistics.js'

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

/** The same for the CPU that a hook adds to `floor`. Noise only ever adds time, so the lower quartile is steadier than the median. */
export function compareAddedCpu (results, { what, own = OURS, others, floor = FLOOR }) {
  const present = others.filter(other => results[other])
  if (!results[own] || present.length === 0) return []
  const quartile = name => quantile(column(results[name], 'cpuNs'), 0.25)
  const added = name => Math.round(quartile(name) - quartile(floor))
  const [best] = present.toSorted((one, other) => added(one) - added(other))
  return [[what, `${number(added(own))} ns`, `${best}: ${number(added(best))} ns`, times(added(own) / added(best))]]
}
