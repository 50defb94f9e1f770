// Calls to the JSON routes, and the state that all views share.
import { createContext } from 'preact'
import { useContext, useEffect, useState } from 'preact/hooks'
import type { OverrideList, Overview } from '../../../types/dashboard.ts'
import type { Override, OverrideValues } from '../../../types/limiter.ts'

/** From the page's own address, so that a proxy may move it. */
const API = `${window.location.pathname.replace(/\/$/, '')}/api/`
const POLL_TIMEOUT_MS = 20_000
const NO_ANSWER = 'The app does not answer. Check that it is running, and your connection.'

/** After a poll has failed, `data` is the last that came. */
export interface Polled<Data> {
  data?: Data
  /** When `data` came. Its waits count from then. */
  at?: number
  error?: string
  isRefused?: boolean
}

export async function call<Data> (route: string, body?: object, signal?: AbortSignal): Promise<Polled<Data>> {
  const post = body && { method: 'POST', headers: { 'content-type': 'application/json' }, body: JSON.stringify(body) }
  const response = await fetch(window.location.origin + API + route, { ...post, signal }).catch(() => undefined)
  if (response === undefined) return { error: NO_ANSWER }
  const data = await response.json().catch(() => undefined)
  if (response.ok && data !== undefined) return { data, at: Date.now() }
  const error = String(data?.message || `The app sent status ${response.status} and no data. Try reloading.`)
    .replace(/^fastify-limiter: (.)/, (_, first: string) => first.toUpperCase())
  return { error, isRefused: response.status === 401 || response.status === 403 }
}

/**
 * Asks again `everyMs` after each answer while the page is visible, and at once after a change. The question is read
 * once, so a component that has another takes a new `key`.
 */
export function usePoll<Data> (route: string, everyMs: number, body?: object): Polled<Data> {
  const [state, setState] = useState<Polled<Data>>({})
  useEffect(() => {
    let timer: number | undefined
    let latest = 0
    async function poll (): Promise<void> {
      clearTimeout(timer)
      if (document.hidden) return
      const asked = ++latest
      const result = await call<Data>(route, body, AbortSignal.timeout(POLL_TIMEOUT_MS))
      if (asked !== latest) return
      setState(({ data, at }) => ({ data, at, ...result }))
      timer = window.setTimeout(poll, everyMs)
    }
    const causes = ['visibilitychange', 'limiterchange']
    for (const cause of causes) document.addEventListener(cause, poll)
    poll()
    return () => {
      latest++
      clearTimeout(timer)
      for (const cause of causes) document.removeEventListener(cause, poll)
    }
  }, [])
  return state
}

export const announceChange = (): unknown => document.dispatchEvent(new Event('limiterchange'))

/** A change that awaits its confirmation. Without a `key` it is for the whole policy. */
export interface Change {
  route: 'override' | 'clear-override' | 'block' | 'reset' | 'restart-curve'
  title: string
  policy: string
  key?: string
  replaces?: Override
  values?: OverrideValues
}

export interface Dashboard {
  overview: Overview
  overrides: Polled<OverrideList>
  propose: (change: Change) => void
  lookUp: (key: string) => void
}

export const DashboardContext = createContext<Dashboard>(undefined as never)

export function useDashboard () {
  const dashboard = useContext(DashboardContext)
  const { overview: { readOnly }, overrides: { data } } = dashboard
  return {
    ...dashboard,
    mayOverride: !readOnly && data?.enabled === true,
    overrideOf: (name: string) => data?.overrides.find(({ policy, key }) => policy === name && key === undefined)
  }
}
