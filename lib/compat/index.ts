// The interface of @fastify/rate-limit 11, translated onto this limiter. Comments here call that plugin "upstream".
import type { FastifyPluginAsync } from 'fastify'
import fp from 'fastify-plugin'
import '../../types/compat.ts'
import type { CompatOptions } from '../../types/compat.ts'
import { normalizeIP } from '../addresses.ts'
import { plugin } from './plugin.ts'

const fastifyRateLimit: FastifyPluginAsync<CompatOptions> = fp(plugin, { name: 'fastify-limiter', fastify: '5 - 6' })

export default fastifyRateLimit
export { fastifyRateLimit, normalizeIP }

export type * from '../../types/compat.ts'
