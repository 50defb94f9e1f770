import { useEffect, useRef } from 'preact/hooks'
import UPlot from 'uplot'
import type { History, Outcome } from '../../../types/dashboard.ts'
import { byOutcome, decisionsIn, sum } from '../outcomes.ts'
import { Empty, Figure } from './parts.tsx'
import { compact, count, percent } from './words.ts'

const HEIGHT = 240
/** style.css lines the slider and the marks up with these. */
const [AXIS_WIDTH, RIGHT_PADDING] = [56, 16]

/** A canvas cannot read a CSS variable, so each drawing looks it up. */
export const colour = (name: string, alpha = '') => (): string =>
  window.getComputedStyle(document.body).getPropertyValue(`--${name}`).trim() + alpha

export const axis = (own: UPlot.Axis): UPlot.Axis => ({
  stroke: colour('muted'),
  font: `12px ${window.getComputedStyle(document.body).fontFamily}`,
  grid: { stroke: colour('line'), width: 1 },
  ticks: { show: false },
  size: AXIS_WIDTH,
  gap: 8,
  ...own
})

/** `options` are read once, so a chart that needs others takes a new `key`. */
export function Chart (
  { label, options, data }: { label: string, options: Omit<UPlot.Options, 'width' | 'height'>, data: UPlot.AlignedData }
) {
  const element = useRef<HTMLDivElement>(null)
  const plot = useRef<UPlot>(null)
  useEffect(() => {
    const box = element.current!
    const size = () => ({ width: box.clientWidth, height: HEIGHT })
    const cursor = { y: false, drag: { x: false } }
    const chart = new UPlot({ ...size(), padding: [20, RIGHT_PADDING, 0, 0], cursor, ...options }, data, box)
    plot.current = chart
    const resizes = new window.ResizeObserver(() => chart.setSize(size()))
    resizes.observe(box)
    const scheme = window.matchMedia('(prefers-color-scheme: dark)')
    scheme.onchange = () => chart.redraw()
    return () => {
      scheme.onchange = null
      resizes.disconnect()
      chart.destroy()
    }
  }, [])
  useEffect(() => { plot.current!.setData(data) })
  return <div class='chart' role='img' aria-label={label} ref={element} />
}

const OUTCOMES: Array<[Outcome, label: string, tone: string]> = [
  ['admitted', 'Admitted', 'accent'],
  ['refused', 'Refused', 'bad'],
  ['wouldRefuse', 'Would be refused', 'amber'],
  ['queued', 'Had to wait', 'wait']
]

/** The times in seconds, and each outcome's rate until then. */
function ratesOf ({ from, now, stepMs, ...counts }: History): UPlot.AlignedData {
  // A step that has only just begun is too short for a rate, and is left out.
  const lengths = counts.admitted.map((_, step) => Math.min(stepMs, now - from - step * stepMs))
    .filter((ms, step) => step === 0 || ms >= stepMs / 3)
  const rates = OUTCOMES.map(([outcome]) => lengths.map((ms, step) => counts[outcome][step] / Math.max(1, ms / 1000)))
  return [
    [from, ...lengths.map((ms, step) => from + step * stepMs + ms)].map(time => time / 1000),
    ...rates.map(rate => [rate[0], ...rate].map(value => rate.some(Boolean) ? value : null))
  ]
}

export function TrafficChart ({ history, waiting }: { history: History, waiting: number }) {
  const totals = byOutcome(outcome => sum(history[outcome]))
  if (decisionsIn(totals) + totals.queued === 0) {
    return <Empty title='No requests in the last hour'>Send one to a limited route, and it shows here.</Empty>
  }
  const shares = byOutcome(outcome => percent(totals[outcome], decisionsIn(totals)))
  const notes =
    { ...shares, wouldRefuse: `${shares.wouldRefuse}, in dry runs`, queued: `${count(waiting)} waiting now` }

  const clock = (seconds: number, timeStyle: 'short' | 'medium'): string =>
    new Date(1000 * seconds).toLocaleTimeString(undefined, { timeStyle })
  const options: Omit<UPlot.Options, 'width' | 'height'> = {
    scales: { y: { range: (_, _min, max) => [0, 1.1 * (max || 1)] } },
    axes: [
      axis({
        size: 32,
        space: 85,
        grid: { show: false },
        incrs: [1, 5, 10, 30, 60, 120, 300, 600, 1200, 1800],
        values: (_, ticks, _axis, _space, step) => ticks.map(tick => clock(tick, step < 60 ? 'medium' : 'short'))
      }),
      axis({ space: 44, values: (_, ticks) => ticks.map(tick => `${compact(tick)}/s`) })
    ],
    series: [
      { label: 'At', value: (_, seconds) => seconds === null ? '' : clock(seconds, 'medium') },
      ...OUTCOMES.map(([, label, tone]): UPlot.Series => ({
        label,
        stroke: colour(tone),
        fill: colour(tone, '14'),
        width: 2,
        points: { show: false },
        value: (_, rate) => `${count(rate ?? 0)}/s`
      }))
    ]
  }
  return (
    <>
      <div class='figures'>
        {OUTCOMES.map(([outcome, label, tone]) =>
          <Figure key={outcome} label={label} tone={tone} value={compact(totals[outcome])}>{notes[outcome]}</Figure>)}
      </div>
      <Chart label='Decisions per second over the last hour' options={options} data={ratesOf(history)} />
    </>
  )
}

export function Sparkline ({ values }: { values: number[] }) {
  const top = Math.max(0, ...values)
  if (values.length < 2 || top === 0) return <small>–</small>
  const points = values.map((value, at) => `${96 * at / (values.length - 1)},${23 - 22 * value / top}`).join(' ')
  return (
    <svg class='sparkline' viewBox='0 0 96 24' aria-hidden='true'>
      <polygon points={`0,24 ${points} 96,24`} /><polyline points={points} />
    </svg>
  )
}
