// The curve of what each `max` would have done, with its slider.
import { useRef, useState } from 'preact/hooks'
import type UPlot from 'uplot'
import type { Curve, CurvePoint, PolicySummary } from '../../../types/dashboard.ts'
import { useDashboard } from './api.ts'
import { axis, Chart, colour } from './charts.tsx'
import { Card, Empty, Figure } from './parts.tsx'
import { compact, count, maxInForce, moment, percent } from './words.ts'

const KEY_STEPS: Record<string, number | undefined> =
  { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1, PageDown: -10, PageUp: 10 }

const TITLES: Record<Curve['kind'], string> = {
  refusals: 'What each limit would have refused',
  demand: 'What went above each limit',
  usage: 'What clients had in use'
}

interface Subject { policy: PolicySummary, curve: Curve }

export function CurveCard ({ policy, curve }: Subject) {
  const { overview: { readOnly }, propose } = useDashboard()
  const restart = () => propose({ route: 'restart-curve', title: 'Start the curve again', policy: policy.name })
  const tools =
    <><small>Since {moment(curve.since)}</small>{!readOnly && <button onClick={restart}>Start again</button>}</>
  return (
    <Card title={TITLES[curve.kind]} scope='process' tools={tools}>
      {curve.points.length === 0
        ? <Empty title='No requests yet'>The curve grows as this policy counts them.</Empty>
        : <Chooser policy={policy} curve={curve} />}
    </Card>
  )
}

type Bounds = [least: number, most: number]

const shareOf = (part: number, whole: number): number => part / Math.max(1, part, whole)

/** The share of the requests, and of the windows. */
const boundsAt = (point: CurvePoint, curve: Curve): [Bounds, Bounds] => [
  [shareOf(point.requests, curve.requests), shareOf(point.requestsAtMost, curve.requests)],
  [shareOf(point.windows, curve.windowsAtMost), shareOf(point.windowsAtMost, curve.windows)]
]

function between ([least, most]: Bounds): string {
  const [low, high] = [percent(least), percent(most)]
  return low === high ? low : least === 0 ? `Up to ${high}` : `${low} to ${high}`
}

function Chooser ({ policy, curve }: Subject) {
  const { overrideOf, mayOverride, propose } = useDashboard()
  const { kind, requests, windows, windowsAtMost, suggested } = curve
  const replaces = overrideOf(policy.name)
  const current = maxInForce(policy, replaces)
  const last = curve.points.at(-1)!
  const points = current && current > last.max ? [...curve.points, { ...last, max: current }] : curve.points

  const [chosen = suggested ?? current ?? last.max, choose] = useState<number>()
  const index = Math.max(0, points.findLastIndex(({ max }) => max <= chosen))
  const { max } = points[index]
  // On a linear scale, one heavy client would squeeze all the others into a corner.
  const isLog = points.at(-1)!.max > 40
  const place = (max: number): number => isLog ? Math.log(max) : max
  function slide (to: number): void {
    const distance = ({ max }: CurvePoint): number => Math.abs(place(max) - to)
    choose(points.reduce((best, each) => distance(each) < distance(best) ? each : best).max)
  }
  function step (event: KeyboardEvent): void {
    const steps = KEY_STEPS[event.key]
    if (steps === undefined) return
    event.preventDefault()
    choose(points[Math.max(0, Math.min(points.length - 1, index + steps))].max)
  }
  const values = { max, mode: 'enforce' } as const
  const enforce = () =>
    propose({ route: 'override', title: 'Enforce this limit', policy: policy.name, replaces, values })

  const [requestShare, windowShare] = boundsAt(points[index], curve).map(between)
  return (
    <>
      <div class='figures'>
        <Figure label='With a max of' tone='' value={count(max)}>
          {kind !== 'usage' && windows < 100 && 'A suggestion takes 100 windows'}
          {max === suggested && 'Suggested: it spares 99% of windows'}
          {max !== suggested && suggested !== undefined &&
            <button class='link' onClick={() => choose(suggested)}>Try the suggested {count(suggested)}</button>}
        </Figure>
        <Figure label={kind === 'refusals' ? 'Requests refused' : 'Requests above it'} tone='bad' value={requestShare}>
          of {count(requests)}
        </Figure>
        {kind !== 'usage' &&
          <Figure label='Windows that hit it' tone='accent' value={windowShare}>
            of {windows < windowsAtMost && 'at least '}{count(windows)}, over all clients
          </Figure>}
        {mayOverride &&
          <button class='primary enforcer' disabled={max === current && policy.mode === 'enforce'} onClick={enforce}>
            Enforce {count(max)}…
          </button>}
      </div>
      <CurveChart key={isLog} curve={{ ...curve, points }} isLog={isLog} chosen={index} current={current} />
      <input
        type='range' aria-label='The max to try' aria-valuetext={`max ${max}, ${requestShare} of requests above it`}
        min={place(1)} max={place(points.at(-1)!.max)} step='any' value={place(max)}
        onInput={event => slide(event.currentTarget.valueAsNumber)} onKeyDown={step}
      />
      <footer><small>{caveatsOf({ policy, curve }).filter(Boolean).join(' ')}</small></footer>
    </>
  )
}

function caveatsOf ({ policy: { algorithm, limits, block }, curve }: Subject): unknown[] {
  const { kind, points } = curve
  const unit = algorithm === 'concurrency' ? 'slots' : algorithm === 'token-bucket' ? 'tokens' : 'quota'
  const hasWindows = kind !== 'usage'
  const hasStopped = points.at(-1)!.requestsAtMost > 0
  return [
    hasWindows
      ? "These are the requests that this process saw, each with its client's count in the store. " +
        'Open windows may go higher.'
      : `It shows the ${unit} that a key had in use at each request. Another limit would change that, so this is no ` +
        'forecast of refusals.',
    hasStopped && 'The limit stopped some requests, so the shaded part is unknown.' +
      (hasWindows ? ' To see it, switch to a dry run and start the curve again.' : ''),
    kind === 'demand' && 'A limit would refuse the first request above it in each window. What follows depends on ' +
      (block ? 'the lockout.' : 'costs, refunds and resets.'),
    hasWindows && !hasStopped && [curve, ...points].some(({ windows, windowsAtMost }) => windows < windowsAtMost) &&
      'Some requests counted nothing in the end, so the share of windows lies in the shaded range.',
    limits.max === 'per-request' && 'Its max varies by request, and the curve tries one for everybody.'
  ]
}

function CurveChart (props: { curve: Curve, isLog: boolean, chosen: number, current?: number }) {
  const { curve, curve: { kind, points }, isLog } = props
  const latest = useRef(props)
  latest.current = props
  // Each line is an upper bound, and the series before it is the bottom of its shading.
  const lines = [{ series: 2, tone: 'bad' }, ...kind === 'usage' ? [] : [{ series: 4, tone: 'accent' }]]

  function drawMarks (plot: UPlot): void {
    const { chosen, current } = latest.current
    const { ctx, data, bbox: { top, height, left, width } } = plot
    const pixel = window.devicePixelRatio
    ctx.save()
    if (current) {
      const x = plot.valToPos(current, 'x', true)
      ctx.fillStyle = colour('muted')()
      for (let y = 0; y < height; y += 8 * pixel) ctx.fillRect(x, top + y, pixel, 4 * pixel)
      ctx.textAlign = x > left + 0.9 * width ? 'right' : 'center'
      ctx.fillText(`Now ${count(current)}`, x, top - 9 * pixel)
    }
    const x = plot.valToPos(data[0][chosen], 'x', true)
    ctx.fillStyle = colour('text')()
    ctx.fillRect(x - pixel / 2, top, 1.5 * pixel, height)
    for (const { series, tone } of lines) {
      ctx.fillStyle = colour(tone)()
      ctx.beginPath()
      ctx.arc(x, plot.valToPos(data[series][chosen]!, 'y', true), 4.5 * pixel, 0, 2 * Math.PI)
      ctx.fill()
    }
    ctx.restore()
  }

  const bounds = points.map(point => boundsAt(point, curve))
  const shares = lines.flatMap((_, line) => [0, 1].map(end => bounds.map(each => 100 * each[line][end])))
  const roundTicks = (_: UPlot, ticks: number[]) =>
    ticks.map(tick => (ticks.length > 30 ? /^10*$/ : /^[125]0*$/).test(String(tick)) ? tick : null)
  return (
    <Chart
      label='The share of requests above each max. The slider below reads it out.'
      data={[points.map(({ max }) => max), ...shares]}
      options={{
        scales: {
          x: { time: false, distr: isLog ? 3 : 1, range: (_, _min, max) => [1, max] },
          y: { range: (_, _min, max) => [0, [10, 20, 50].find(top => max <= top) ?? 100] }
        },
        axes: [
          axis({
            size: 32,
            grid: { show: false },
            ...isLog ? { filter: roundTicks } : { incrs: [1, 2, 5, 10] },
            values: (_, ticks) => ticks.map(tick => tick && compact(tick))
          }),
          axis({ incrs: [2, 5, 10, 25], values: (_, ticks) => ticks.map(tick => `${tick}%`) })
        ],
        series: [{}, ...lines.flatMap(({ tone }) =>
          [colour(tone, '00'), colour(tone)].map(stroke => ({ stroke, width: 2, points: { show: false } })))],
        bands: lines.map(({ series, tone }) => ({ series: [series, series - 1], fill: colour(tone, '26') })),
        legend: { show: false },
        cursor: { show: false },
        hooks: { draw: [drawMarks] }
      }}
    />
  )
}
