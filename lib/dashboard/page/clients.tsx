// Why is this client refused, and until when?
import { useRef, useState } from 'preact/hooks'
import type { KeyReport, KeyStanding, PolicySummary, Scan } from '../../../types/dashboard.ts'
import { call, useDashboard, usePoll, type Change, type Polled } from './api.ts'
import { busiestFirst } from './overview.tsx'
import { Alert, Card, Empty, KeyButton, Loaded, Meter, Mode, PolicyLink, PolicySelect } from './parts.tsx'
import { count, describeOverride, duration, fromNow, maxInForce, moment, REASONS } from './words.ts'

export function ClientsView ({ client }: { client: string }) {
  const { lookUp } = useDashboard()
  function submit (event: SubmitEvent): void {
    event.preventDefault()
    lookUp(new FormData(event.target as HTMLFormElement).get('key') as string)
  }
  return (
    <>
      <h1>Why is this client refused?</h1>
      <form class='search' role='search' onSubmit={submit}>
        <input
          key={client} name='key' type='search' defaultValue={client} required autocomplete='off' spellcheck={false}
          aria-label='Key' placeholder='An address, a user id, or whatever your keyGenerator gives'
        />
        <button class='primary'>Look up</button>
      </form>
      {client !== '' && <Report key={client} client={client} />}
      <div class='columns'><Refusals /><Heaviest /></div>
    </>
  )
}

function Report ({ client }: { client: string }) {
  const report = usePoll<KeyReport>('lookup', 10_000, { key: client })
  return (
    <Card title='This key' scope='store' tools={<code><bdi>{client}</bdi></code>}>
      <Loaded polled={report}>{data => <Standings {...data} at={report.at!} />}</Loaded>
    </Card>
  )
}

/** A standing with its policy, and with the `max` that the look-up could not give where that is known all the same. */
type Row = KeyStanding & { summary: PolicySummary, at: number }

function Standings ({ policies: standings, failed, at }: KeyReport & { at: number }) {
  const { overview, overrideOf } = useDashboard()
  const rows = standings.flatMap((standing): Row[] => {
    const summary = overview.policies.find(({ name }) => name === standing.policy)
    if (summary === undefined) return []
    const max = standing.exempt ? undefined : maxInForce(summary, overrideOf(summary.name), standing.override)
    return [{ max, ...standing, summary, at }]
  }).sort((one, other) => urgencyOf(other) - urgencyOf(one))
  const known = rows.filter(row => row.used > 0 || row.override || isOver(row))
  const unused = rows.filter(row => !known.some(({ policy }) => policy === row.policy))
  const list = (rows: Row[]) =>
    <ul class='rows'>{rows.map(row => <Standing key={row.policy + row.key} standing={row} />)}</ul>
  const others = failed.length > 1 && ` and ${count(failed.length - 1)} more`
  return (
    <>
      {failed[0] && <Alert>The store gave no answer for {failed[0].policy}{others}. The page keeps trying.</Alert>}
      {known.length + failed.length === 0 &&
        <Empty title='Nothing counts against this key'>It must match exactly, with its case and spaces.</Empty>}
      {list(known)}
      {unused.length > 0 &&
        <details><summary>Policies that it has not used ({count(unused.length)})</summary>{list(unused)}</details>}
    </>
  )
}

/** A dry run gives no reason, since it refuses nobody. */
const isOver = ({ reason, blockedMs, used, max = Infinity }: KeyStanding): boolean =>
  reason !== undefined || blockedMs > 0 || used >= max

const urgencyOf = (standing: KeyStanding): number => !isOver(standing) ? 0 : standing.mode === 'enforce' ? 2 : 1

function verdictOf (standing: Row): [verdict: string, detail: string] {
  const { mode, exempt, used, max, reason, retryAfterMs, blockedMs, resetMs, summary, at } = standing
  const retry = retryAfterMs ? `It may retry ${fromNow(at + retryAfterMs)}.` : undefined
  const back = resetMs > 0 ? `All its quota is back ${fromNow(at + resetMs)}.` : ''
  if (exempt || mode === 'off') return ['Not limited', mode === 'off' ? 'The policy is off.' : 'It is exempt.']
  if (max === 0) return ['Suspended', 'Its limit is 0.']
  if (blockedMs > 0) return ['Locked out', retry ?? `The lockout ends ${fromNow(at + blockedMs)}.`]
  if (!isOver(standing)) return [max === undefined ? 'Its limit is known only in a request' : 'Within the limit', back]
  if (reason !== undefined && reason !== 'limit') return [REASONS[reason], retry ?? '']
  if (summary.queue || summary.algorithm === 'leaky-bucket') return ['Must wait', 'If the queue has room.']
  const verdict = used < max! ? 'Paused, or too little left' : used > max! ? 'Over the limit' : 'At the limit'
  return [verdict, retry ?? (back || 'It may retry when a slot is free.')]
}

function Standing ({ standing }: { standing: Row }) {
  const { overview: { readOnly }, mayOverride, propose } = useDashboard()
  const { policy, key, hashed, mode, used, max, override, degraded, summary } = standing
  const [verdict, detail] = verdictOf(standing)
  const tone = mode === 'off' ? '' : ['', 'warn', 'bad'][urgencyOf(standing)]
  const action = (title: string, route: Change['route'], values?: Change['values']) =>
    <button onClick={() => propose({ title, route, policy, key, replaces: override, values })}>{title}</button>
  return (
    <li class='standing' aria-label={policy}>
      <div>
        <PolicyLink name={policy} /> {mode !== 'enforce' && <Mode mode={mode} />}
        {max !== undefined && <Meter share={used / Math.max(1, max)} tone={tone} />}
        <small>
          {count(used)}{max !== undefined && ` of ${count(max)}`} used{!summary.shared && ' in this process'}
          {key.startsWith('~ip:') && ', by requests that gave no key'}
        </small>
      </div>
      <div>
        <strong class={tone}>{verdict}</strong>{tone === 'warn' && ', but a dry run lets it through'}
        <small>{detail} {degraded && "The store is down, so this is this process's estimate."}</small>
        {override && <small>Override: {describeOverride(override)}.</small>}
      </div>
      <div class='tools'>
        {mayOverride && action('Change limit', 'override')}
        {mayOverride && override && action('End override', 'clear-override')}
        {mayOverride && override?.values.max !== 0 && action('Suspend', 'override', { max: 0, mode: 'enforce' })}
        {!readOnly && !hashed && mode === 'enforce' && action('Lock out', 'block')}
        {!readOnly && action('Reset', 'reset')}
      </div>
    </li>
  )
}

function Refusals () {
  const { overview: { refusals: latest, history: { now } } } = useDashboard()
  const list = useRef<HTMLUListElement>(null)
  const shown = useRef(latest)
  // No row may move from under the pointer or the keyboard.
  if (!list.current?.matches(':hover, :focus-within')) shown.current = latest
  const refusals = shown.current
  return (
    <Card title='Refused last' scope='process'>
      {refusals.length === 0 && <Empty title='This process has refused nobody'>The latest keys will show here.</Empty>}
      <ul class='rows' ref={list}>
        {refusals.map(({ key, policy, reason, dryRun, at }) => (
          <li key={key}>
            <div><KeyButton name={key} /><small>{REASONS[reason]} · {policy}</small></div>
            {dryRun && <Mode mode='dry-run' />}
            <small>{duration(now - at)} ago</small>
          </li>
        ))}
      </ul>
    </Card>
  )
}

/** The last scan of each policy, which outlasts a visit to another view. */
const scans = new Map<string, Polled<Scan>>()

function Heaviest () {
  const { overview: { policies } } = useDashboard()
  const [policy, setPolicy] = useState(() => [...scans.keys()].at(-1) ?? busiestFirst(policies)[0]?.name)
  const [isScanning, setIsScanning] = useState(false)
  const isShared = policies.some(({ name, shared }) => name === policy && shared)
  const { data, error, at } = scans.get(policy) ?? {}
  async function scan (): Promise<void> {
    if (isScanning) return
    setIsScanning(true)
    scans.set(policy, await call<Scan>('scan', { policy }))
    setIsScanning(false)
  }
  const tools = (
    <>
      <PolicySelect value={policy} onChoose={setPolicy} />
      <button aria-disabled={isScanning} onClick={scan}>{isScanning ? 'Scanning…' : 'Scan'}</button>
    </>
  )
  return (
    <Card title='Heaviest keys' scope={isShared ? 'store' : 'process'} tools={tools}>
      {error && <Alert>{error}</Alert>}
      {!data && !error &&
        <Empty title='Scan for the heaviest and the locked-out keys'>
          A scan reads all keys in small steps, so it runs only when you ask.
        </Empty>}
      {data?.heaviest.length === 0 && <Empty title='No keys'>Nothing counts against this policy now.</Empty>}
      <ul class='rows ranking'>
        {data?.lockedOut.map(({ key, blockedMs }) => (
          <li key={`locked ${key}`}>
            <div><KeyButton name={key} /></div><small class='bad'>Locked out until {moment(at! + blockedMs)}</small>
          </li>
        ))}
        {data?.heaviest.filter(({ used }) => used > 0).map(({ key, used }) => (
          <li key={`used ${key}`}>
            <div><KeyButton name={key} /></div><Meter share={used / data.heaviest[0].used} /><span>{count(used)}</span>
          </li>
        ))}
      </ul>
      {data && <footer><small>As of {moment(at!)}</small></footer>}
    </Card>
  )
}
