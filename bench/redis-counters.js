/** The total of the fields of INFO that `pattern` names, over the servers. */
async function total (servers, pattern) {
  const info = (await Promise.all(servers.map(server => server.command('INFO')))).join('\n')
  return [...info.matchAll(new RegExp(`^(?:${pattern}):([\\d.]+)`, 'gm'))].reduce((sum, [, value]) => sum + Number(value), 0)
}

export const redisCpuUs = async servers => await total(servers, 'used_cpu_sys|used_cpu_user') * 1e6

/** Without the buffers of its clients. */
export const redisBytes = async servers => await total(servers, 'used_memory') - await total(servers, 'mem_clients_normal')
