// The dialog through which every change goes.
import { useEffect, useRef, useState } from 'preact/hooks'
import { announceChange, call, type Change } from './api.ts'
import { Alert } from './parts.tsx'
import { describeOverride, MODES } from './words.ts'

const UNSET = 'Not overridden'
const DURATIONS = ['5 minutes', '15 minutes', '1 hour', '6 hours', '1 day', '7 days', '30 days']

const EFFECTS: Record<Change['route'], string> = {
  override: 'It applies within a second in all processes that share the store. Counts are kept.',
  'clear-override': 'The limit and the mode return to what they were without it.',
  block: 'Its requests are refused until the time is up, or you reset the key.',
  reset: 'It forgets what the key has used, and ends its lockout.',
  'restart-curve': 'This process forgets the curve. No limit or count changes.'
}

function bodyOf ({ route, policy, key, replaces }: Change, form: HTMLFormElement): object {
  const field = (name: string): string | undefined => new FormData(form).get(name) as string || undefined
  const [max, mode, duration] = [field('max'), field('mode'), field('duration')]
  if (!route.endsWith('override')) return { policy, key, duration }
  const target = key === undefined ? { policy, everybody: true } : { policy, key }
  if (route === 'clear-override') return target
  // A scale would multiply the number that was typed.
  const scale = max === undefined ? replaces?.values.scale : undefined
  return { ...target, duration, values: { ...replaces?.values, max: max && Number(max), mode, scale } }
}

export function Confirm ({ change, onClose }: { change: Change, onClose: (done: boolean) => void }) {
  const { route, title, policy, key, replaces } = change
  const dialog = useRef<HTMLDialogElement>(null)
  const [{ isSending, error }, setState] = useState<{ isSending?: boolean, error?: string }>({})
  useEffect(() => { dialog.current!.showModal() }, [])

  async function submit (event: SubmitEvent): Promise<void> {
    event.preventDefault()
    if (isSending) return
    setState({ isSending: true })
    const { error } = await call(route, bodyOf(change, event.target as HTMLFormElement))
    if (error) setState({ error })
    else dialog.current?.close('done')
    announceChange()
  }

  const values = { ...replaces?.values, ...change.values }
  const hitsEverybody = key === undefined && route !== 'restart-curve'
  const isLasting = route === 'override' && (replaces ? replaces.expiresAt === undefined : hitsEverybody)
  return (
    <dialog ref={dialog} aria-labelledby='change' onClose={() => onClose(dialog.current!.returnValue === 'done')}>
      <form onSubmit={submit}>
        <h2 id='change'>{title}</h2>
        <p>For {key !== undefined && <><code><bdi>{key}</bdi></code> in </>}<code>{policy}</code>. {EFFECTS[route]}</p>
        {route === 'override' &&
          <>
            <label>
              Max
              <input name='max' type='number' min={0} defaultValue={`${values.max ?? ''}`} placeholder={UNSET} />
            </label>
            <label>
              Mode
              <select name='mode'>
                <option value=''>{UNSET}</option>
                {Object.entries(MODES).map(([mode, label]) =>
                  <option key={mode} value={mode} selected={mode === values.mode}>{label}</option>)}
              </select>
            </label>
          </>}
        {(route === 'override' || route === 'block') &&
          <label>
            Duration
            <select name='duration'>
              {DURATIONS.map(each => <option key={each} selected={!isLasting && each === '1 hour'}>{each}</option>)}
              {route === 'override' && <option value='' selected={isLasting}>Until it is ended</option>}
            </select>
          </label>}
        {change.values?.max === 0 && <small>A max of 0 refuses every request.</small>}
        {route === 'override' && replaces && <small>It replaces the override {describeOverride(replaces)}.</small>}
        {hitsEverybody && <p class='notice warn'>This affects every client of the policy.</p>}
        {error && <Alert>{error}</Alert>}
        <div class='tools'>
          <button type='button' onClick={() => dialog.current!.close()}>Cancel</button>
          <button class='primary' aria-disabled={isSending}>{hitsEverybody ? 'Apply to everybody' : 'Apply'}</button>
        </div>
      </form>
    </dialog>
  )
}
