// Runs each file of test/http on the oldest Fastify that the plugin supports.
import { readdirSync } from 'node:fs'
import { join } from 'node:path'
import tap from 'tap'

const here = import.meta.dirname
const flags = ['--disable-warning=ExperimentalWarning', '--import', new URL('helpers/other-fastify.js', import.meta.url).href]
const env = { ...process.env, FASTIFY_PACKAGE: 'fastify-5.0.0' }

tap.setTimeout(900_000)

for (const file of readdirSync(join(here, 'http')).filter(name => name.endsWith('.test.js'))) {
  tap.spawn(process.execPath, [...flags, join(here, 'http', file)], { env, timeout: 180_000 }, `test/http/${file}`)
}
