import { number } from './format.js'
import { earlier, OURS } from './names.js'
import { column, median } from './statistics.js'
import { COLOURS, picture, text } from './svg.js'

const [LEFT, BAR_WIDTH, ROW] = [270, 400, 22]

/** Each entrant's requests a second as a bar, the highest first. */
export function chart (title, samples) {
  const bars = Object.entries(samples)
    .filter(([entrant]) => !entrant.endsWith(earlier('')))
    .map(([entrant, ofEntrant]) => ({ entrant, value: median(column(ofEntrant, 'perSecond')) }))
    .toSorted((one, other) => other.value - one.value)
  const shapes = bars.flatMap(({ entrant, value }, index) => {
    const [y, width] = [(index + 2.5) * ROW, Math.round(value / bars[0].value * BAR_WIDTH)]
    return [
      text(LEFT - 8, y, entrant, 'text-anchor="end"'),
      `<rect x="${LEFT}" y="${y - 13}" width="${width}" height="17" fill="${entrant.startsWith(OURS) ? COLOURS.ours : COLOURS.other}"/>`,
      text(LEFT + width + 6, y, number(value))
    ]
  })
  return picture(LEFT + BAR_WIDTH + 70, (bars.length + 2.5) * ROW, title, [text(16, 1.25 * ROW, title, 'font-weight="bold"'), ...shapes])
}
