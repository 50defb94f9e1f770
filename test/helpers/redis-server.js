// Real servers on free loopback ports. REDIS_SERVER names another binary, such as valkey-server.
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { connect, createServer } from 'node:net'
import { tmpdir } from 'node:os'
import { delimiter, join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { Redis } from 'ioredis'

export const HOST = '127.0.0.1'

const running = new Set()
process.on('exit', () => running.forEach(child => child.kill('SIGKILL')))

export async function freePort () {
  const server = createServer().listen(0, HOST)
  await once(server, 'listening')
  const { port } = server.address()
  await new Promise(resolve => server.close(resolve))
  return port
}

/** Polls in real time until `check` gives something truthy. */
export async function until (check, timeoutMs = 30_000) {
  const deadline = performance.now() + timeoutMs
  for (;;) {
    const result = await check()
    if (result) return result
    if (performance.now() > deadline) throw new Error(`never came true: ${check}`)
    await sleep(10)
  }
}

/** `config` holds extra lines of redis.conf, or is an async function that gives them. */
export async function startRedis ({ config = [], args = [] } = {}) {
  const directory = mkdtempSync(join(tmpdir(), 'fastify-limiter-'))
  let child

  async function launch () {
    const program = process.env.REDIS_SERVER ?? 'redis-server'
    child = spawn(program, [join(directory, 'redis.conf'), ...args], { cwd: directory, stdio: ['ignore', 'pipe', 'inherit'] })
    const launched = child
    running.add(launched)
    launched.on('exit', () => running.delete(launched))
    let log = ''
    await new Promise((resolve, reject) => {
      launched.on('error', reject)
      launched.on('exit', () => reject(new Error(`redis-server did not start:\n${log}`)))
      launched.stdout.on('data', chunk => {
        log += chunk
        if (/Ready to accept connections|\+monitor/.test(log)) resolve()
      })
    })
  }

  const server = {
    host: HOST,
    /** Runs one command on a connection of its own. */
    async command (...words) {
      const client = new Redis({ host: HOST, port: server.port, retryStrategy: null, enableReadyCheck: false }).on('error', () => {})
      return client.call(...words).finally(() => client.disconnect())
    },
    freeze: () => child.kill('SIGSTOP'),
    thaw: () => child.kill('SIGCONT'),
    async kill () {
      if (!running.has(child)) return
      child.kill('SIGKILL')
      await once(child, 'exit')
    },
    /** On the same port, with no data but what SAVE has written. */
    async restart () {
      await server.kill()
      await launch()
    },
    async stop () {
      await server.kill()
      rmSync(directory, { recursive: true, force: true })
    }
  }

  // Another test may take a free port before the server does.
  for (let triesLeft = 3; ; triesLeft--) {
    server.port = await freePort()
    server.url = `redis://${HOST}:${server.port}`
    const extra = typeof config === 'function' ? await config() : config
    const persistence = args.includes('--sentinel') ? [] : ['save ""', 'appendonly no']
    writeFileSync(join(directory, 'redis.conf'), [`bind ${HOST}`, `port ${server.port}`, ...persistence, ...extra, ''].join('\n'))
    try {
      await launch()
      return server
    } catch (error) {
      if (triesLeft === 0 || error.code === 'ENOENT') throw error
    }
  }
}

const clusterMode = async () => ['cluster-enabled yes', `cluster-port ${await freePort()}`, `cluster-announce-ip ${HOST}`]
const formed = server => until(async () => /cluster_state:ok[^]*cluster_slots_ok:16384/.test(await server.command('CLUSTER', 'INFO')))

/** One server in cluster mode that has every hash slot, as some hosted services are. */
export async function startClusterOfOne () {
  const server = await startRedis({ config: clusterMode })
  await server.command('CLUSTER', 'ADDSLOTSRANGE', 0, 16383)
  await formed(server)
  return server
}

/** Three masters. `extra` holds more lines of redis.conf. */
export async function startCluster (extra = []) {
  const config = async () => [...await clusterMode(), 'repl-diskless-sync-delay 0', ...extra]
  const replicas = []
  const masters = [await startRedis({ config }), await startRedis({ config }), await startRedis({ config })]
  const [, busPort] = await masters[0].command('CONFIG', 'GET', 'cluster-port').then(reply => Array.isArray(reply) ? reply : Object.entries(reply)[0])
  for (const [index, master] of masters.entries()) {
    await master.command('CLUSTER', 'ADDSLOTSRANGE', Math.floor(index * 16384 / 3), Math.floor((index + 1) * 16384 / 3) - 1)
    if (index > 0) await master.command('CLUSTER', 'MEET', HOST, masters[0].port, busPort)
  }
  for (const master of masters) await formed(master)
  return {
    masters,
    /** Resolves once every master knows the new replica, and so would vote for it. */
    async addReplica (master) {
      const replica = await startRedis({ config })
      replicas.push(replica)
      const masterId = await master.command('CLUSTER', 'MYID')
      await replica.command('CLUSTER', 'MEET', HOST, masters[0].port, busPort)
      await until(() => replica.command('CLUSTER', 'REPLICATE', masterId).catch(() => false))
      await until(async () => (await replica.command('INFO', 'replication')).includes('master_link_status:up'))
      for (const each of masters) await until(async () => (await each.command('CLUSTER', 'NODES')).includes(`slave ${masterId}`))
      return replica
    },
    nodes: masters.map(({ host, port }) => ({ host, port })),
    stop: () => Promise.all([...masters, ...replicas].map(server => server.stop()))
  }
}

/** A master, its replica, and one Sentinel that fails over once the master has been silent for `downAfterMs`. */
export async function startSentinel ({ downAfterMs = 500 } = {}) {
  const name = 'limiter'
  const master = await startRedis({ config: ['repl-diskless-sync-delay 0'] })
  const replica = await startRedis({ config: [`replicaof ${HOST} ${master.port}`] })
  await until(async () => (await replica.command('INFO', 'replication')).includes('master_link_status:up'))
  const sentinel = await startRedis({
    args: ['--sentinel'],
    config: [
      `sentinel monitor ${name} ${HOST} ${master.port} 1`,
      `sentinel down-after-milliseconds ${name} ${downAfterMs}`,
      `sentinel failover-timeout ${name} 3000`
    ]
  })
  await until(async () => JSON.stringify(await sentinel.command('SENTINEL', 'REPLICAS', name)).includes('"ok"'))
  return {
    name,
    master,
    replica,
    sentinels: [{ host: HOST, port: sentinel.port }],
    stop: () => Promise.all([sentinel, replica, master].map(server => server.stop()))
  }
}

const accepts = port => new Promise(resolve => {
  const socket = connect(port, HOST, () => resolve(Boolean(socket.destroy()))).on('error', () => resolve(false))
})

/** A real twemproxy that shards over `servers`. `hashTag` is its setting of that name, such as '{}'. */
export async function startTwemproxy (servers, { hashTag } = {}) {
  const directory = mkdtempSync(join(tmpdir(), 'fastify-limiter-'))
  const file = join(directory, 'nutcracker.yml')
  let child

  async function launch (port, servers) {
    const settings = [`listen: ${HOST}:${port}`, 'redis: true', 'hash: fnv1a_64', 'distribution: ketama', ...hashTag ? [`hash_tag: "${hashTag}"`] : []]
    const members = servers.map(({ port }, index) => ` - ${HOST}:${port}:1 shard${index}`)
    writeFileSync(file, ['pool:', ...settings, 'servers:', ...members].join('\n  ') + '\n')
    const args = ['-c', file, '-o', join(directory, 'log'), '-p', join(directory, 'pid'), '-a', HOST, '-s', await freePort()]
    // Debian puts it in /usr/sbin, which is not on every user's PATH.
    const launched = child = spawn('nutcracker', args, { stdio: 'ignore', env: { PATH: `${process.env.PATH}${delimiter}/usr/sbin` } })
    await once(launched, 'spawn')
    running.add(launched)
    launched.on('exit', () => running.delete(launched))
    await until(async () => !running.has(launched) || await accepts(port))
    return running.has(launched)
  }

  async function kill () {
    if (!running.has(child)) return
    child.kill('SIGKILL')
    await once(child, 'exit')
  }

  const proxy = {
    host: HOST,
    /** On the same port, before other servers. */
    async reshard (servers) {
      await kill()
      await until(() => launch(proxy.port, servers))
    },
    async stop () {
      await kill()
      rmSync(directory, { recursive: true, force: true })
    }
  }
  // Another test may take a free port first.
  await until(async () => {
    proxy.port = await freePort()
    return launch(proxy.port, servers)
  })
  return proxy
}
