// A part has `run(settings)`, which gives its results, and `report(results)`, which gives them as Markdown. It may have:
//   rounds    the default of --rounds
//   programs  what it needs on PATH
//   page      the page of docs/ that holds its figures, if that is not performance.md
//   charts    gives SVG texts by file name
//   changes   with --against, gives [figure, its cost over the earlier commit's] pairs
//   spreads   gives all that was measured, for whoever is tuning
import { parts as protection } from '../protection/index.js'
import { part as sql } from '../sql/index.js'
import { backlog } from './backlog.js'
import { growth } from './growth.js'
import { instructions, redisInstructions } from './instructions.js'
import { cpu, memory } from './memory.js'
import { cluster, latency, redis, redisCpu } from './redis.js'

export const PARTS = {
  cpu,
  memory,
  redis,
  latency,
  cluster,
  'redis-cpu': redisCpu,
  sql,
  ...protection,
  backlog,
  growth,
  instructions,
  'redis-instructions': redisInstructions
}

/** These run only when they are named. */
export const ON_REQUEST = ['instructions', 'redis-instructions']
