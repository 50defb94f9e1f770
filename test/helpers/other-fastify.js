// Loaded with `--import`, it makes tests run on another Fastify: the package that FASTIFY_PACKAGE names.
import { register } from 'node:module'
import { isMainThread } from 'node:worker_threads'

export const resolve = (specifier, context, next) => next(specifier === 'fastify' ? process.env.FASTIFY_PACKAGE : specifier, context)

// Node loads this file again on the hooks' own thread.
if (isMainThread) register(import.meta.url)
