import { setImmediate as nextTurn } from 'node:timers/promises'
import { ipv4 } from '../addresses.js'
import { buildApp } from '../contenders.js'
import { request } from '../socketless.js'

const KEYS = 200_000

async function usedBytes () {
  // Array buffers are freed a turn after the collection that finds them.
  for (let pass = 0; pass < 3; pass++) {
    globalThis.gc()
    await nextTurn()
  }
  const { heapUsed, arrayBuffers } = process.memoryUsage()
  return heapUsed + arrayBuffers
}

export async function weighKeys (options) {
  const app = await buildApp({ ...options, byAddress: true })
  await request(app, '127.0.0.1')
  const before = await usedBytes()
  for (let index = 0; index < KEYS; index++) await request(app, ipv4(index))
  const bytes = (await usedBytes() - before) / KEYS
  // Keeps the app alive until it has been weighed.
  await app.close()
  return { bytes }
}

/** An app with a connection of its own stands for each process, and counts every key once. */
export async function writeKeys ({ processes, keys, ...options }) {
  for (let started = 0; started < processes; started++) {
    const app = await buildApp({ ...options, byAddress: true })
    await Promise.all(Array.from({ length: keys }, (_, index) => request(app, ipv4(index))))
  }
}
