// The pieces that the views are made of. Preact sets all text as text, so a key's markup never runs.
import type { ComponentChildren } from 'preact'
import { useDashboard, type Polled } from './api.ts'
import { MODES } from './words.ts'

interface Parent { children?: ComponentChildren }

/** Where a card's figures come from. */
type Scope = 'process' | 'store'

export function Card (
  { title, scope, tools, children }: Parent & { title: string, scope?: Scope, tools?: ComponentChildren }
) {
  const { overview } = useDashboard()
  // A memory store is this process's alone.
  const isShared = scope === 'store' && overview.policies.some(({ shared }) => shared)
  return (
    <section class='card' aria-label={title}>
      <header>
        <h2>{title}</h2>
        {scope && <span class='scope'>{isShared ? 'All processes' : 'This process'}</span>}
        <div class='tools'>{tools}</div>
      </header>
      {children}
    </section>
  )
}

export const Empty = ({ title, children }: Parent & { title: string }) =>
  <div class='empty'><strong>{title}</strong><p>{children}</p></div>

export const Alert = ({ children }: Parent) => <p class='notice bad' role='alert'>{children}</p>

/** Shows data, or else why there is none. */
export function Loaded<Data> (
  { polled: { data, error }, children }: { polled: Polled<Data>, children: (data: Data) => ComponentChildren }
) {
  return (
    <>
      {error && <Alert>{error} The page keeps trying{data && ', and shows the last figures that came'}.</Alert>}
      {data === undefined ? !error && <p class='empty' role='status'>Loading…</p> : children(data)}
    </>
  )
}

export const Mode = ({ mode }: { mode: keyof typeof MODES }) => <span class={`badge ${mode}`}>{MODES[mode]}</span>

export const hashOf = (policy: string): string => `#/limits/${encodeURIComponent(policy)}`

export const PolicyLink = ({ name }: { name: string }) => <a class='name' href={hashOf(name)}>{name}</a>

/** A button and no link, since a key stays out of URLs. */
export function KeyButton ({ name }: { name: string }) {
  const { lookUp } = useDashboard()
  return <button class='key' onClick={() => lookUp(name)}><bdi>{name}</bdi></button>
}

export function PolicySelect ({ value, onChoose }: { value: string, onChoose: (policy: string) => void }) {
  return (
    <select aria-label='Policy' value={value} onChange={event => onChoose(event.currentTarget.value)}>
      {useDashboard().overview.policies.map(({ name }) => <option key={name} value={name}>{name}</option>)}
    </select>
  )
}

export const Figure = ({ label, tone, value, children }: Parent & { label: string, tone: string, value: string }) =>
  <div class={`figure ${tone}`}><span>{label}</span><strong>{value}</strong><small>{children}</small></div>

export const Meter = ({ share, tone = '' }: { share: number, tone?: string }) =>
  <span class={`meter ${tone}`}><span style={{ width: `${Math.min(100, 100 * share)}%` }} /></span>
