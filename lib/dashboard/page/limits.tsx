// What limit should I set?
import { useState } from 'preact/hooks'
import type { PolicyDetails, PolicySummary } from '../../../types/dashboard.ts'
import { useDashboard, usePoll } from './api.ts'
import { TrafficChart } from './charts.tsx'
import { CurveCard } from './curve.tsx'
import { busiestFirst } from './overview.tsx'
import { Card, Empty, hashOf, Loaded, Mode, PolicySelect } from './parts.tsx'
import { describeKind, describeLimit, describeOverride } from './words.ts'

export function LimitsView ({ name }: { name: string }) {
  const { overview: { policies }, overrideOf, mayOverride, propose } = useDashboard()
  // A dry run is there to have its limit chosen.
  const [likeliest] = useState(() =>
    (policies.find(({ mode }) => mode === 'dry-run') ?? busiestFirst(policies)[0])?.name)
  const policy = policies.find(policy => policy.name === (name || likeliest))
  if (policy === undefined) return <Empty title='No such policy'>The <a href='#/'>overview</a> lists them all.</Empty>
  const replaces = overrideOf(policy.name)
  const change = () => propose({ route: 'override', title: 'Change limit or mode', policy: policy.name, replaces })
  return (
    <>
      <h1>What limit should I set?</h1>
      <div class='subject'>
        <PolicySelect value={policy.name} onChoose={name => window.location.assign(hashOf(name))} />
        <div>
          {describeLimit(policy, replaces?.values)} <Mode mode={policy.mode} />
          <small>{describeKind(policy)}{replaces && ` · Override: ${describeOverride(replaces)}`}</small>
        </div>
        {mayOverride && <button onClick={change}>Change limit or mode</button>}
      </div>
      <Details key={policy.name} policy={policy} />
      <Card title='Routes'>
        <p class='routes scrolls'>
          {policy.routes.map(route => <code key={route}>{route}</code>)}
          {!policy.routes[0] && 'None is listed. Your code may call it, or a route from before the plugin loaded.'}
        </p>
      </Card>
    </>
  )
}

function Details ({ policy }: { policy: PolicySummary }) {
  const details = usePoll<PolicyDetails>(`policy?policy=${encodeURIComponent(policy.name)}`, 3000)
  return (
    <Loaded polled={details}>
      {({ curve, history }) => (
        <>
          {curve
            ? <CurveCard policy={policy} curve={curve} />
            : <p class='notice'>A leaky bucket sets a pace, so it has no curve. See how many requests had to wait.</p>}
          <Card title='Last hour' scope='process'><TrafficChart history={history} waiting={policy.waiting} /></Card>
        </>
      )}
    </Loaded>
  )
}
