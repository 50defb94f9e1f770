import limiter from 'fastify-limiter'
import compat from 'fastify-limiter/compat'
import tap from 'tap'
import { bareApp } from '../helpers/http-app.js'

tap.test('both entries load on Fastify 5 and 6, and on no other', async t => {
  for (const plugin of [limiter, compat]) {
    const startOn = version => Object.defineProperty(bareApp(t), 'version', { value: version }).register(plugin).ready()
    for (const version of ['5.0.0', '6.0.0-alpha.4', '6.0.0', '6.3.1']) await t.resolves(startOn(version), version)
    for (const version of ['4.29.0', '7.0.0']) await t.rejects(startOn(version), { code: 'FST_ERR_PLUGIN_VERSION_MISMATCH' }, version)
  }
})
