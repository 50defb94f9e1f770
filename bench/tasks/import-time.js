// Fastify first, as in any app, so that what it shares with a package is not counted.
import 'fastify'
import { OURS } from '../names.js'
import { importEntry } from '../release.js'

export async function timeImport ({ contender, release }) {
  const start = performance.now()
  await (contender === OURS ? importEntry(release) : import(contender))
  return { importMs: performance.now() - start }
}
