// Where Redis runs. Each place gives how an app connects, its masters, and the faults that it can have.
// A fault gets `outage()`, which lasts until every app has noticed, `meanwhile()`, which does not wait for that,
// and `dataLost()`, to call while no Redis counts.
import { execFileSync } from 'node:child_process'
import { mkdtempSync, readFileSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { freePort, HOST, startCluster, startRedis, startSentinel, until } from '../helpers/redis-server.js'
import { CLIENTS } from './policies.js'

/** With `FILL`, a start from a snapshot answers LOADING for about a second. */
const SLOW_LOADING = ['key-load-delay 1000', 'loading-process-events-interval-bytes 1024', 'rdbcompression no']
const FILL = "for i = 1, 800 do redis.call('SET', 'filler' .. i, string.rep('x', 200), 'PX', 30000) end"

/** A failover cuts connections, which counts as no. */
const says = (server, words, expected) => server.command(...words).then(reply => String(reply).includes(expected), () => false)
const untilInSync = replica => until(() => says(replica, ['INFO', 'replication'], 'master_link_status:up'))

async function single (config = () => []) {
  const redis = await startRedis({ config: async () => [...SLOW_LOADING, ...await config()] })
  const faults = {
    async 'Redis frozen' ({ outage }) {
      redis.freeze()
      await outage()
      redis.thaw()
    },
    async 'Redis emptied' ({ outage, dataLost, random }) {
      await redis.kill()
      dataLost()
      if (random.chance(0.7)) await outage()
      await redis.restart()
    },
    async 'Redis reloaded' ({ outage }) {
      const [, directory] = await redis.command('CONFIG', 'GET', 'dir').then(reply => Array.isArray(reply) ? reply : ['dir', reply.dir])
      await redis.command('EVAL', FILL, 0)
      // Its answer is the end of the connection.
      await redis.command('SHUTDOWN', 'SAVE').catch(() => {})
      await outage()
      await redis.restart()
      rmSync(join(directory, 'dump.rdb'))
    }
  }
  return { target: { options: { host: HOST, port: redis.port } }, masters: () => [redis], faults, stop: redis.stop }
}

async function tls () {
  const directory = mkdtempSync(join(tmpdir(), 'fastify-limiter-'))
  const [key, certificate] = ['key.pem', 'certificate.pem'].map(name => join(directory, name))
  const subject = ['-subj', '/CN=soak', '-addext', `subjectAltName=IP:${HOST}`]
  execFileSync('openssl', ['req', '-x509', '-newkey', 'rsa:2048', '-nodes', '-keyout', key, '-out', certificate, ...subject], { stdio: 'ignore' })
  let port
  const place = await single(async () => {
    port = await freePort()
    return [`tls-port ${port}`, `tls-cert-file ${certificate}`, `tls-key-file ${key}`, 'tls-auth-clients no']
  })
  return {
    ...place,
    target: { options: { host: HOST, port, tls: { ca: readFileSync(certificate, 'utf8') } } },
    stop: () => place.stop().then(() => rmSync(directory, { recursive: true }))
  }
}

async function sentinel () {
  const { name, sentinels, stop, ...pair } = await startSentinel()
  let { master, replica } = pair
  const faults = {
    async 'master failed' ({ meanwhile, dataLost }) {
      await master.kill()
      // The replica may lack the last writes.
      dataLost()
      await meanwhile()
      ;[master, replica] = [replica, master]
      await until(() => says(master, ['ROLE'], 'master'))
      await until(() => says(master, ['CONFIG', 'SET', 'repl-diskless-sync-delay', 0], 'OK'))
      // Until the Sentinel names the new master, a client could still take the old one for it.
      await sleep(2000)
      await replica.restart()
      await until(() => says(replica, ['REPLICAOF', HOST, master.port], 'OK'))
      await untilInSync(replica)
    }
  }
  return { target: { options: { name, sentinels } }, masters: () => [master], faults, stop }
}

async function cluster () {
  const started = await startCluster()
  const masters = [...started.masters]
  const busPort = await freePort()
  const spare = await startRedis({ config: ['cluster-enabled yes', `cluster-port ${busPort}`, `cluster-announce-ip ${HOST}`] })
  const idOf = server => server.command('CLUSTER', 'MYID')
  const hashSlot = await masters[0].command('CLUSTER', 'KEYSLOT', CLIENTS[0])
  await masters[0].command('CLUSTER', 'MEET', HOST, spare.port, busPort)
  const spareId = await idOf(spare)
  for (const master of masters) {
    await master.command('CONFIG', 'SET', 'repl-diskless-sync-delay', 0)
    await until(async () => await says(master, ['CLUSTER', 'NODES'], spareId) && says(spare, ['CLUSTER', 'NODES'], await idOf(master)))
  }
  let replica = spare
  /** The index of the master that has the busy client's keys. */
  let busy = Math.floor((hashSlot + 1) * 3 / 16384)

  const faults = {
    async 'master frozen' ({ outage }) {
      masters[busy].freeze()
      await outage()
      masters[busy].thaw()
    },
    async 'master replaced' ({ meanwhile }) {
      const masterId = await idOf(masters[busy])
      await until(() => replica.command('CLUSTER', 'REPLICATE', masterId).catch(() => false))
      await untilInSync(replica)
      await until(async () => {
        await replica.command('CLUSTER', 'FAILOVER').catch(() => {})
        await sleep(500)
        return says(replica, ['ROLE'], 'master')
      })
      ;[masters[busy], replica] = [replica, masters[busy]]
      await meanwhile()
    },
    async 'hash slot moved' ({ meanwhile }) {
      const from = masters[busy]
      busy = (busy + 1) % masters.length
      const to = masters[busy]
      await to.command('CLUSTER', 'SETSLOT', hashSlot, 'IMPORTING', await idOf(from))
      await from.command('CLUSTER', 'SETSLOT', hashSlot, 'MIGRATING', await idOf(to))
      await meanwhile()
      for (let keys; (keys = await from.command('CLUSTER', 'GETKEYSINSLOT', hashSlot, 2)).length > 0;) {
        await from.command('MIGRATE', HOST, to.port, '', 0, 5000, 'REPLACE', 'KEYS', ...keys)
      }
      for (const master of new Set([to, from, ...masters])) await master.command('CLUSTER', 'SETSLOT', hashSlot, 'NODE', await idOf(to))
    }
  }
  return { target: { nodes: started.nodes }, masters: () => masters, faults, stop: () => Promise.all([started.stop(), spare.stop()]) }
}

export const PLACES = { single, tls, sentinel, cluster }
