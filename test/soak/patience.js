import { setTimeout as sleep } from 'node:timers/promises'

/** What takes longer has hung. The slowest honest request waits in two queues and then works, for about 6 s in all. */
export const PATIENCE_MS = 20_000
const STEP_MS = 100

/** Calls back when patience ends. It is counted in steps, so that a stall of the whole machine uses up only one. */
export function onImpatience (callback) {
  let leftMs = PATIENCE_MS
  const steps = setInterval(() => {
    leftMs -= STEP_MS
    if (leftMs > 0) return
    clearInterval(steps)
    callback()
  }, STEP_MS)
  return steps
}

export async function within (promise, what) {
  let timer
  const late = new Promise((_resolve, reject) => {
    timer = onImpatience(() => reject(new Error(`waited ${PATIENCE_MS} ms for ${what}`)))
  })
  return Promise.race([promise, late]).finally(() => clearInterval(timer))
}

/** Polls until `findComplaints` gives an empty list, and throws the last list if it never does. */
export async function untilNone (findComplaints, when) {
  for (let leftMs = PATIENCE_MS; ; leftMs -= STEP_MS) {
    const complaints = await findComplaints()
    if (complaints.length === 0) return
    if (leftMs <= 0) throw new Error(`${when}: ${[...new Set(complaints)].join('; ')}`)
    await sleep(STEP_MS)
  }
}
