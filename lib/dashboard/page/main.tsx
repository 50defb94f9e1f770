// The page's frame: a view for each of three questions, under the state of the store.
import { render } from 'preact'
import { useEffect, useLayoutEffect, useRef, useState } from 'preact/hooks'
import type { OverrideList, Overview } from '../../../types/dashboard.ts'
import { DashboardContext, usePoll, type Change } from './api.ts'
import { ClientsView } from './clients.tsx'
import { Confirm } from './confirm.tsx'
import { LimitsView } from './limits.tsx'
import { OverviewView } from './overview.tsx'
import { Alert, Empty, Loaded } from './parts.tsx'

const VIEWS = { '': 'Overview', clients: 'Clients', limits: 'Limits' }
const TOAST_MS = 4000

/** The view and the policy in an address such as `#/limits/api`. */
function placeOf (hash: string): [view: string, policy: string] {
  const [, view = '', policy = ''] = hash.split('/')
  // Unlike decodeURIComponent, this never throws.
  return [Object.hasOwn(VIEWS, view) ? view : '', new URLSearchParams(`policy=${policy}`).get('policy')!]
}

function Health ({ overview: { health, process, readOnly } }: { overview: Overview }) {
  const isUp = health.store === 'up'
  return (
    <div class='tools'>
      <small class='wide'>Process {process}</small>
      {readOnly && <span class='badge'>Read only</span>}
      <span class={`badge ${isUp ? 'enforce' : 'bad'}`}>
        Store {health.store}{isUp && health.latencyMs >= 1 && ` · ${Math.round(health.latencyMs)} ms`}
      </span>
    </div>
  )
}

function App () {
  const overview = usePoll<Overview>('overview', 3000)
  const overrides = usePoll<OverrideList>('overrides', 15_000)
  const [[view, policy], setPlace] = useState(() => placeOf(window.location.hash))
  const [client, setClient] = useState('')
  const [change, propose] = useState<Change>()
  const [toast, setToast] = useState('')
  const main = useRef<HTMLElement>(null)
  const { current: processes } = useRef(new Set<string>())
  if (overview.data) processes.add(overview.data.process)

  useEffect(() => window.addEventListener('hashchange', () => setPlace(placeOf(window.location.hash))), [])
  // What was pressed has gone with its view, so the keyboard goes on from the top of the new one.
  useLayoutEffect(() => {
    if (processes.size === 0) return
    main.current!.focus({ preventScroll: true })
    window.scrollTo(0, 0)
  }, [view, client])

  function lookUp (key: string): void {
    setClient(key)
    window.location.hash = '/clients'
  }
  function close (done: boolean): void {
    propose(undefined)
    if (!done) return
    setToast(`${change!.title}: done`)
    setTimeout(setToast, TOAST_MS, '')
  }

  const content = (data: Overview) => (
    <DashboardContext.Provider value={{ overview: data, overrides, propose, lookUp }}>
      {data.health.store !== 'up' &&
        <Alert>
          The store is {data.health.store}: {data.health.error}. Until it is back, each policy follows
          its <code>onStoreError</code>, and no change can be stored.
        </Alert>}
      {processes.size > 1 &&
        <p class='notice'>
          {processes.size} processes have answered this page, so the figures of "this process" may jump. Open one
          process by its own address to steady them.
        </p>}
      {view === '' && <OverviewView />}
      {view === 'clients' && <ClientsView client={client} />}
      {view === 'limits' && <LimitsView name={policy} />}
      {view !== '' && overrides.data?.enabled === false &&
        <small>With <code>overrides: true</code> in the limiter's options, you could change limits here too.</small>}
    </DashboardContext.Provider>
  )
  return (
    <>
      <header class='top'>
        <strong>
          <svg viewBox='0 0 24 24' aria-hidden='true'>
            <rect width='24' height='24' rx='6' /><path d='M5 17l6-9h8' />
          </svg>
          Rate limits
        </strong>
        <nav>
          {Object.entries(VIEWS).map(([name, label]) =>
            <a key={name} href={`#/${name}`} aria-current={name === view ? 'page' : undefined}>{label}</a>)}
        </nav>
        {overview.data && !overview.error && <Health overview={overview.data} />}
      </header>
      <main ref={main} tabIndex={-1}>
        {overview.isRefused
          ? <Empty title='Access refused'>{overview.error}</Empty>
          : <Loaded polled={overview}>{content}</Loaded>}
      </main>
      {change && <Confirm change={change} onClose={close} />}
      <p class='toast' role='status'>{toast}</p>
    </>
  )
}

render(<App />, document.body)
