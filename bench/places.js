// Where contenders count. Each entrant gets an empty place of its own, so that none pays for another's keys.
// A place gives the `options` of `connect`, and its `redisServers`.
import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { startPostgres } from '../test/sql/helpers/servers.js'

export const PLACES = {
  memory: () => ({}),

  async redis (scope) {
    const server = await scope.redis()
    return { options: { redisUrl: server.url }, redisServers: [server] }
  },

  async cluster (scope) {
    const { nodes, masters } = await scope.cluster()
    return { options: { clusterNodes: nodes }, redisServers: masters }
  },

  sqlite (scope) {
    const folder = mkdtempSync(join(tmpdir(), 'fastify-limiter-bench-'))
    scope.own({ stop: () => rmSync(folder, { recursive: true }) })
    return { options: { sqlitePath: join(folder, 'limits.db') } }
  },

  async postgres (scope) {
    // As it comes: each commit waits for the disk.
    const { connection } = scope.own(await startPostgres({ fsync: true }))
    return { options: { postgres: connection } }
  }
}
