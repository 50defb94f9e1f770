// The curve of what went above each `max`, with its slider.
import { useState } from 'preact/hooks'
import type { Curve, CurvePoint, PolicySummary } from '../../../types/dashboard.ts'
import { useDashboard } from './api.ts'
import { axis, Chart, colour } from './charts.tsx'
import { Card, Empty, Figure } from './parts.tsx'
import { compact, count, maxInForce, moment, percent } from './words.ts'

const KEY_STEPS: Record<string, number | undefined> =
  { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1, PageDown: -10, PageUp: 10 }

const OBSTACLES: Record<NonNullable<Curve['obstacle']>, string> = {
  'no-windows': 'A suggestion takes a fixed or calendar window with no queue',
  'no-cost': 'No suggestion: a cost of 0 hides windows. Charge at least 1',
  'few-windows': 'A suggestion takes more traffic: 100 windows in which a client came back',
  stopped: 'For a suggestion, start again in a dry run'
}

interface Subject { policy: PolicySummary, curve: Curve }

export function CurveCard ({ policy, curve }: Subject) {
  const { overview: { readOnly }, propose } = useDashboard()
  const restart = () => propose({ route: 'restart-curve', title: 'Start the curve again', policy: policy.name })
  const tools =
    <><small>Since {moment(curve.since)}</small>{!readOnly && <button onClick={restart}>Start again</button>}</>
  return (
    <Card title='What went above each limit' scope='process' tools={tools}>
      {curve.requests === 0
        ? <Empty title='No requests yet'>The curve grows as this policy counts them.</Empty>
        : <Chooser policy={policy} curve={curve} />}
    </Card>
  )
}

const between = (least: string, most: string): string => least === most ? least : `${least} to ${most}`

const windowShareAt = ({ windowsAtMost }: CurvePoint, { windows }: Curve): number =>
  Math.min(1, windowsAtMost / windows)

function Chooser ({ policy, curve }: Subject) {
  const { mayOverride, propose, overrideOf } = useDashboard()
  const { requests, windows, suggested, obstacle } = curve
  const replaces = overrideOf(policy.name)
  const current = maxInForce(policy, replaces)
  const last = curve.points.at(-1)!
  const points = current && current > last.max ? [...curve.points, { ...last, max: current }] : curve.points

  const [chosen = suggested ?? current ?? last.max, choose] = useState<number>()
  const index = Math.max(0, points.findLastIndex(({ max }) => max <= chosen))
  const point = points[index]
  const { max } = point
  function step (event: KeyboardEvent): void {
    const steps = KEY_STEPS[event.key]
    if (steps === undefined) return
    event.preventDefault()
    choose(points[Math.max(0, Math.min(points.length - 1, index + steps))].max)
  }
  const values = { max, mode: 'enforce' } as const
  const enforce = () =>
    propose({ route: 'override', title: 'Enforce this limit', policy: policy.name, replaces, values })

  const share = between(percent(point.requests, requests), percent(point.requestsAtMost, requests))
  const windowsAbove = between(count(point.windows), count(point.windowsAtMost))
  return (
    <>
      <div class='figures'>
        <Figure label='With a max of' tone='' value={count(max)}>
          {obstacle && OBSTACLES[obstacle]}
          {max === suggested && 'Suggested: it fits 99% of windows'}
          {max !== suggested && suggested !== undefined &&
            <button class='link' onClick={() => choose(suggested)}>Try the suggested {count(suggested)}</button>}
        </Figure>
        <Figure label='Requests above it' tone='bad' value={share}>of {count(requests)}, as they came</Figure>
        {windows > 0 &&
          <Figure label='Windows above it' tone='accent' value={`Up to ${percent(windowShareAt(point, curve))}`}>
            {windowsAbove} of at least {count(Math.max(windows, point.windows))}
          </Figure>}
        {mayOverride &&
          <button class='primary enforcer' disabled={max === current && policy.mode === 'enforce'} onClick={enforce}>
            Enforce {count(max)}…
          </button>}
      </div>
      <CurveChart curve={{ ...curve, points }} chosen={index} current={current} />
      <input
        type='range' aria-label='The max to try' aria-valuetext={`max ${max}, ${share} of requests above it`}
        min={0} max={Math.log(points.at(-1)!.max)} step='any' value={Math.log(max)} onKeyDown={step}
        onInput={event => choose(Math.round(Math.exp(event.currentTarget.valueAsNumber)))}
      />
      <footer>
        <small>
          {obstacle === 'no-windows'
            ? 'It shows what a key had in use at each request. Another limit would change that, so this is no forecast.'
            : 'A limit refuses exactly the requests above it, unless costs vary, counts are corrected or reset, or ' +
              "clients are locked out. A window is one client's count from zero, and may still be rising. Their " +
              'total leaves out those with a single request. The suggestion discounts keys that are often reset.'}
          {last.requestsAtMost > 0 && ' The limit stopped some requests, so the shaded part is unknown.'}
          {policy.limits.max === 'per-request' && ' Its max varies by request, and the curve tries one for everybody.'}
        </small>
      </footer>
    </>
  )
}

function roundTicks (_: unknown, ticks: number[]): string[] {
  const round = ticks.length > 30 ? /^10*$/ : ticks.length > 10 ? /^[125]0*$/ : /./
  return ticks.map(tick => round.test(String(tick)) ? compact(tick) : '')
}

/** On a log scale, since one heavy client would squeeze all the others into a corner. */
function CurveChart ({ curve, chosen, current }: { curve: Curve, chosen: number, current?: number }) {
  const { points, requests, windows } = curve
  // The first is only the bottom of the second's shading.
  const lines = [
    { tone: 'bad', shares: points.map(point => point.requests / requests) },
    { tone: 'bad', shares: points.map(point => point.requestsAtMost / requests) },
    ...windows > 0 ? [{ tone: 'accent', shares: points.map(point => windowShareAt(point, curve)) }] : []
  ]
  const top = [0.1, 0.2, 0.5].find(top => lines.every(({ shares }) => Math.max(...shares) <= top)) ?? 1
  const placeOf = (max: number) => ({ left: `${100 * Math.log(max) / Math.log(points.at(-1)!.max)}%` })
  return (
    <div class='marked'>
      <Chart
        key={`${top} ${lines.length}`} label='The share of requests above each max. The slider below reads it out.'
        data={[points.map(({ max }) => max), ...lines.map(({ shares }) => shares)]}
        options={{
          scales: { x: { time: false, distr: 3, range: (_, _min, max) => [1, max] }, y: { range: [0, top] } },
          axes: [
            axis({ size: 32, grid: { show: false }, filter: (_, ticks) => ticks, values: roundTicks }),
            axis({ incrs: [0.02, 0.05, 0.1, 0.25], values: (_, ticks) => ticks.map(tick => percent(tick)) })
          ],
          series: [{}, ...lines.map(({ tone }, index) =>
            ({ stroke: colour(tone, index === 0 ? '00' : ''), width: 2, points: { show: false } }))],
          bands: [{ series: [2, 1], fill: colour('bad', '26') }],
          legend: { show: false },
          cursor: { show: false }
        }}
      />
      <div class='marks' aria-hidden='true'>
        {Boolean(current) && <div class='now' style={placeOf(current!)}><small>Now {compact(current!)}</small></div>}
        <div style={placeOf(points[chosen].max)}>
          {lines.slice(1).map(({ tone, shares }) =>
            <i key={tone} class={tone} style={{ bottom: `${100 * shares[chosen] / top}%` }} />)}
        </div>
      </div>
    </div>
  )
}
