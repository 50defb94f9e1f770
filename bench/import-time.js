// Fastify first, as in any app, so that what it shares with a package is not counted.
import 'fastify'

const start = performance.now()
await import(process.argv[2])
process.send(performance.now() - start, () => process.exit())
