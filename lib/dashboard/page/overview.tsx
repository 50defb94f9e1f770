// What is limited, and is it healthy?
import { useState } from 'preact/hooks'
import type { OverrideList, PolicySummary } from '../../../types/dashboard.ts'
import { decisionsIn, sum } from '../outcomes.ts'
import { useDashboard } from './api.ts'
import { Sparkline, TrafficChart } from './charts.tsx'
import { Card, Empty, KeyButton, Loaded, Mode, PolicyLink } from './parts.tsx'
import { compact, count, describeKind, describeLimit, describeOverride, percent } from './words.ts'

export const busiestFirst = (policies: PolicySummary[]): PolicySummary[] =>
  policies.toSorted((one, other) => decisionsIn(other.lastHour) - decisionsIn(one.lastHour))

export function OverviewView () {
  const { overview: { history, policies }, overrides } = useDashboard()
  return (
    <>
      <h1>What is limited, and is it healthy?</h1>
      <Card title='Last hour' scope='process' tools={<small>A request counts once for each of its policies</small>}>
        <TrafficChart history={history} waiting={sum(policies.map(({ waiting }) => waiting))} />
      </Card>
      <Policies />
      <Card title='Overrides' scope='store'>
        <Loaded polled={overrides}>{list => <Overrides {...list} />}</Loaded>
      </Card>
    </>
  )
}

function Policies () {
  const { overview: { policies } } = useDashboard()
  const [filter, setFilter] = useState('')
  // Sorted once, so that no row moves from under the pointer.
  const [ranks] = useState(() => new Map(busiestFirst(policies).map(({ name }, rank) => [name, rank])))
  const matches = (text: string): boolean => text.toLowerCase().includes(filter.trim().toLowerCase())
  const found = policies.filter(({ name, routes }) => matches(name) || routes.some(matches))
    .sort((one, other) => (ranks.get(one.name) ?? 0) - (ranks.get(other.name) ?? 0))
  const label = 'Filter by policy or route'
  const search =
    <input type='search' aria-label={label} placeholder={label} onInput={e => setFilter(e.currentTarget.value)} />
  return (
    <Card title='Policies' scope='process' tools={search}>
      {found.length === 0 && <Empty title='No policy matches'>Try a part of a name or a path, such as /login.</Empty>}
      <div class='scrolls'>
        <table class='policies' hidden={found.length === 0}>
          <thead>
            <tr>
              <th>Policy</th><th>Limit</th><th>Mode</th><th class='wide'>Last hour</th>
              <th class='number'>Admitted</th><th class='number'>Refused</th>
            </tr>
          </thead>
          <tbody>
            {found.map(policy => <PolicyRow key={policy.name} policy={policy} route={policy.routes.find(matches)} />)}
          </tbody>
        </table>
      </div>
    </Card>
  )
}

function PolicyRow ({ policy, route = policy.routes[0] }: { policy: PolicySummary, route?: string }) {
  const { name, mode, routes, lastHour, lastHour: { admitted, refused, wouldRefuse }, waiting, inFlight } = policy
  const override = useDashboard().overrideOf(name)
  const live = [inFlight && `${count(inFlight)} in use`, waiting && `${count(waiting)} waiting`].filter(Boolean)
  return (
    <tr>
      <th scope='row'>
        <PolicyLink name={name} />
        <small>{route}{routes.length > 1 && ` and ${count(routes.length - 1)} more`}</small>
      </th>
      <td>
        {describeLimit(policy, override?.values)} {override && <span class='badge'>Override</span>}
        <small>{[describeKind(policy), ...live].join(' · ')}</small>
      </td>
      <td><Mode mode={mode} /></td>
      <td class='wide'><Sparkline values={policy.trend} /></td>
      <td class='number' data-label='Admitted'>{compact(admitted)}</td>
      <td class='number' data-label='Refused'>
        {compact(refused)}
        {refused > 0 && <small class='bad'>{percent(refused, decisionsIn(lastHour))}</small>}
        {wouldRefuse > 0 && <small class='warn'>{percent(wouldRefuse, decisionsIn(lastHour))} would be</small>}
      </td>
    </tr>
  )
}

function Overrides ({ enabled, total, overrides }: OverrideList) {
  const { mayOverride, propose } = useDashboard()
  if (!enabled) {
    return (
      <Empty title='Overrides are off'>
        Add <code>overrides: true</code> to the limiter's options, and you can change a limit or a mode from here, or
        suspend a key, in every process and with no deploy.
      </Empty>
    )
  }
  if (total === 0) return <Empty title='No overrides'>Every limit is as your code sets it.</Empty>
  return (
    <ul class='rows'>
      {overrides.map(override => {
        const { policy, key } = override
        const end = () => propose({ route: 'clear-override', title: 'End the override', policy, key })
        return (
          <li key={JSON.stringify([policy, key])}>
            <div>
              {key === undefined ? 'Everybody' : <KeyButton name={key} />} in <PolicyLink name={policy} />
              <small>{describeOverride(override)}</small>
            </div>
            {mayOverride && <button onClick={end}>End</button>}
          </li>
        )
      })}
      {total > overrides.length && <li>And {count(total - overrides.length)} more. Look up a key to see its own.</li>}
    </ul>
  )
}
