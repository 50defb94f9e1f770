/** Node fires a longer timeout at once. */
const LONGEST_TIMEOUT_MS = 2 ** 31 - 1

/** Ends a timer or a subscription. */
export type Cancel = () => void

/** `setTimeout` for any delay. `Infinity` never fires. */
export function after (delayMs: number, callback: () => void, { unref = false } = {}): Cancel {
  let timer: NodeJS.Timeout | undefined
  const arm = (leftMs: number): void => {
    timer = setTimeout(() => {
      timer = undefined
      if (leftMs > LONGEST_TIMEOUT_MS) arm(leftMs - LONGEST_TIMEOUT_MS)
      else callback()
    }, Math.min(leftMs, LONGEST_TIMEOUT_MS))
    if (unref) timer.unref()
  }
  if (delayMs !== Infinity) arm(delayMs)
  return () => {
    // Node 20's fake timers drop some other timer when one is cleared that is already over.
    if (timer !== undefined) clearTimeout(timer)
    timer = undefined
  }
}
