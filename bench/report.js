// Turns the parts' results into Markdown.
import { execFileSync } from 'node:child_process'
import { cpus } from 'node:os'
import { number, table } from './format.js'
import { SECTIONS } from './sections.js'
import { column, median } from './statistics.js'

export function machine () {
  const redis = /v=(\S+)/.exec(execFileSync(process.env.REDIS_SERVER ?? 'redis-server', ['--version']))[1]
  return `${cpus().length} cores of ${cpus()[0].model.trim()}, Node ${process.versions.node}, Redis ${redis}.`
}

/** `rowsOfParts` holds each part's rows by section. */
export function figures (rowsOfParts) {
  return Object.entries(SECTIONS).flatMap(([section, { title, headings }]) => {
    const rows = rowsOfParts.flatMap(bySection => bySection[section] ?? [])
    return rows.length > 0 ? `### ${title}\n\n${table(headings, rows)}` : []
  }).join('\n\n')
}

/** All that a part measured, with the lowest and highest, for whoever is tuning. */
export function spreads (results) {
  const spread = values => number(median(values)) + (values.length > 1 ? ` (${number(Math.min(...values))} to ${number(Math.max(...values))})` : '')
  return Object.entries(results)
    .map(([name, samples]) => `  ${name}: ${Object.keys(samples[0]).map(field => `${field} ${spread(column(samples, field))}`).join(', ')}`)
    .join('\n')
}
