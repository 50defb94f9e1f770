// Fastify has no list of its routes, only a drawing of them.
import type { FastifyInstance } from 'fastify'

export const hasRoutes = (app: FastifyInstance): boolean => app.printRoutes().includes('/')
