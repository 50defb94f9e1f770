import { redisPeers } from './entrants.js'
import { number } from './format.js'
import { OURS } from './names.js'
import { column, median } from './statistics.js'
import { COLOURS, picture, text } from './svg.js'

const [LEFT, BAR_WIDTH, ROW] = [270, 400, 22]
const TITLES = { memory: 'Memory', redis: 'Redis', cluster: 'Redis Cluster' }

/** Requests a second as bars, all on one scale. */
export function chart (results) {
  const groups = Object.entries(TITLES).map(([part, title]) => ({
    title,
    bars: Object.entries(results[part])
      .filter(([entrant]) => entrant === OURS || entrant in redisPeers)
      .map(([entrant, samples]) => ({ entrant, value: median(column(samples, 'perSecond')) }))
  }))
  const scale = BAR_WIDTH / Math.max(...groups.flatMap(({ bars }) => bars.map(({ value }) => value)))
  const shapes = []
  let y = 0
  for (const { title, bars } of groups) {
    shapes.push(text(16, y += 1.5 * ROW, `${title}: requests a second`, 'font-weight="bold"'))
    for (const { entrant, value } of bars) {
      const width = Math.round(value * scale)
      shapes.push(
        text(LEFT - 8, y += ROW, entrant, 'text-anchor="end"'),
        `<rect x="${LEFT}" y="${y - 13}" width="${width}" height="17" fill="${entrant === OURS ? COLOURS.ours : COLOURS.other}"/>`,
        text(LEFT + width + 6, y, number(value))
      )
    }
  }
  return picture(LEFT + BAR_WIDTH + 70, y + ROW, 'Requests a second of each limiter', shapes)
}
