import { number } from '../format.js'
import { COLOURS, picture, text } from '../svg.js'

const [WIDTH, LEFT, PLOT_WIDTH] = [740, 56, 660]

/** Axes that start at 0, with the title above them. Gives the shapes, and the ways to draw on them. */
function panel ({ top, height, title, seconds, secondsStep, most, step }) {
  const x = second => (LEFT + PLOT_WIDTH * second / seconds).toFixed(1)
  const y = value => (top + height * (1 - value / most)).toFixed(1)
  const ticks = (last, by) => Array.from({ length: Math.floor(last / by) + 1 }, (_, index) => index * by)
  return {
    axes: [
      text(16, top - 16, title, 'font-weight="bold"'),
      ...ticks(most, step).flatMap(value => [
        `<path d="M${x(0)} ${y(value)}H${x(seconds)}" stroke="#e4e7eb"/>`,
        text(LEFT - 8, Number(y(value)) + 4, number(value), 'text-anchor="end"')
      ]),
      ...ticks(seconds, secondsStep).map(second => text(x(second), top + height + 18, `${second} s`, 'text-anchor="middle"'))
    ],
    line: (points, colour) =>
      `<path d="M${points.map(([second, value]) => `${x(second)} ${y(value)}`).join('L')}" fill="none" stroke="${colour}" stroke-width="2"/>`,
    label: (second, value, words, colour = COLOURS.ink) => text(x(second), y(value), words, `fill="${colour}"`)
  }
}

const roundUp = (values, step) => Math.ceil(Math.max(...values) / step) * step

export function fairnessChart ({ plain, fair }) {
  const pointsOf = requests => requests.filter(({ waitMs }) => waitMs !== undefined).map(({ at, waitMs }) => [at / 1000, waitMs])
  const most = roundUp(pointsOf(plain).map(([, waitMs]) => 1.1 * waitMs), 250)
  const title = "A quiet tenant's wait in ms, while another floods eight slots from 3 s to 9 s"
  const { axes, line, label } = panel({ top: 44, height: 200, title, seconds: 12, secondsStep: 3, most, step: 250 })
  const refused = requests => `${requests.length - pointsOf(requests).length} of ${requests.length} refused`
  return picture(WIDTH, 280, title, [
    ...axes,
    line(pointsOf(plain), COLOURS.refused),
    line(pointsOf(fair), COLOURS.ours),
    label(4.4, 0.7 * most, `without fairBy: ${refused(plain)}`, COLOURS.refused),
    label(4.4, 0.06 * most, `with fairBy: ${refused(fair)}`, COLOURS.ours)
  ])
}

export function limitChart (seconds) {
  const column = field => seconds.map(second => second[field])
  const steps = field => column(field).flatMap((value, second) => [[second, value], [second + 1, value]])
  const scale = (field, step) => ({ seconds: seconds.length, secondsStep: 15, most: roundUp(column(field), step), step })
  const slots = panel({ ...scale('limit', 50), top: 44, height: 170, title: 'The limit under a flood from 15 s to 105 s, as the pool shrinks and grows' })
  const held = panel({ ...scale('ms', 100), top: 284, height: 110, title: 'Time for which a slot is held, in ms. Without load: 50' })
  return picture(WIDTH, 430, 'The limit and the latency over time', [
    ...slots.axes,
    slots.line(steps('workers'), COLOURS.other),
    slots.line(steps('limit'), COLOURS.ours),
    slots.label(2, 185, 'limit', COLOURS.ours),
    slots.label(2, 15, "the pool's workers", '#68727d'),
    ...held.axes,
    held.line(steps('ms'), COLOURS.ours)
  ])
}
