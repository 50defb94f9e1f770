// A part has its default `rounds`, `run(settings)`, which gives each entrant's samples, and `rows(samples)`, which gives rows by section.
import { backlog } from './backlog.js'
import { compatCpu, compatRedis } from './compat.js'
import { growth, leases } from './growth.js'
import { list } from './list.js'
import { cpu, memory, overrides, refusal } from './memory.js'
import { cluster, flood, hotKey, latency, redis, redisCpu } from './redis.js'
import { renewal } from './renewal.js'
import { importTime, keySize } from './size.js'

export const PARTS = {
  cpu,
  refusal,
  overrides,
  'compat-cpu': compatCpu,
  memory,
  'key-size': keySize,
  import: importTime,
  list,
  redis,
  'redis-cpu': redisCpu,
  'hot-key': hotKey,
  latency,
  flood,
  cluster,
  'compat-redis': compatRedis,
  backlog,
  leases,
  growth,
  renewal
}
