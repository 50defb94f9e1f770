async function read (redis) {
  const info = await redis.command('INFO', 'all')
  const sum = pattern => [...info.matchAll(pattern)].reduce((total, [, value]) => total + Number(value), 0)
  return {
    redisCpuUs: sum(/^used_cpu_(?:sys|user):([\d.]+)/gm) * 1e6,
    scriptCalls: sum(/^cmdstat_eval(?:sha)?:calls=(\d+)/gm)
  }
}

/** Starts to count. The function that it gives tells what Redis has spent since, for each of `count` operations. */
export async function watchRedis (redis) {
  const before = await read(redis)
  return async count => Object.fromEntries(Object.entries(await read(redis)).map(([field, total]) => [field, (total - before[field]) / count]))
}
