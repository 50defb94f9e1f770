// Preloaded into the tests that @fastify/rate-limit ships, so that their `require` of it gives our entry.
const path = require.resolve('@fastify/rate-limit')
require.cache[path] = { id: path, filename: path, loaded: true, exports: require('fastify-limiter/compat') }

// A test that fails leaves its fake timers on, and all that follow it would fail for that alone.
const { afterEach, mock } = require('node:test')
afterEach(() => mock.timers.reset())
