import { setTimeout as sleep } from 'node:timers/promises'

/** What takes longer has hung. The slowest honest request waits in two queues and then works, for about 6 s in all. */
export const PATIENCE_MS = 20_000

export async function within (promise, what) {
  let timer
  const late = new Promise((_resolve, reject) => {
    timer = setTimeout(() => reject(new Error(`waited ${PATIENCE_MS} ms for ${what}`)), PATIENCE_MS)
  })
  return Promise.race([promise, late]).finally(() => clearTimeout(timer))
}

/** Polls until `findComplaints` gives an empty list, and throws the last list if it never does. */
export async function untilNone (findComplaints, when) {
  const deadline = performance.now() + PATIENCE_MS
  for (;;) {
    const complaints = await findComplaints()
    if (complaints.length === 0) return
    if (performance.now() > deadline) throw new Error(`${when}: ${[...new Set(complaints)].join('; ')}`)
    await sleep(100)
  }
}
