// Fastify first, as in any app, so that what it shares with a package is not counted.
import 'fastify'

export async function timeImport (name) {
  const start = performance.now()
  await import(name)
  return { importMs: performance.now() - start }
}
