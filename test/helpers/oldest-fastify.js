// `node --import ./test/helpers/oldest-fastify.js FILE` runs a test on the oldest Fastify that the plugin supports.
import { register } from 'node:module'
import { isMainThread } from 'node:worker_threads'

export const resolve = (specifier, context, next) => next(specifier === 'fastify' ? 'fastify-5.0.0' : specifier, context)

// Node loads this file again on the hooks' own thread.
if (isMainThread) register(import.meta.url)
