import { FLEXIBLE, OURS, PEER } from './contenders.js'
import { CASES } from './http.js'
import { median, number } from './statistics.js'
import { COLOURS, picture, text } from './svg.js'

const [LEFT, BAR_WIDTH, ROW] = [270, 400, 22]

/** Requests a second as bars, all on one scale. */
export function chart (results) {
  const groups = ['redis', 'flood', 'memory', 'refused'].map(name => ({
    title: CASES[name].title,
    bars: Object.entries(results[name])
      .filter(([entrant]) => [PEER, FLEXIBLE, OURS].some(contender => entrant.startsWith(contender)))
      .map(([entrant, samples]) => ({ entrant, value: median(samples.map(({ perSecond }) => perSecond)) }))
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
