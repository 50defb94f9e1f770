// Turns results into Markdown, with the ratios worked out.
import { execFileSync } from 'node:child_process'
import { cpus } from 'node:os'
import { FLEXIBLE, FLOOR, OURS, PEER } from './contenders.js'
import { CASES, OTHER_ALGORITHMS } from './http.js'
import { medianRatio, number, table, withSpread } from './statistics.js'

const column = (samples, field) => samples.map(sample => sample[field])
const label = name => [...OTHER_ALGORITHMS, 'three policies'].includes(name) ? `${OURS}, ${name}` : name
const times = ratio => `${number(ratio, ratio < 20 ? 2 : 0)}×`

function httpTable (name, results) {
  const { redis, connections } = CASES[name]
  const columns = [
    ['Requests a second', 'perSecond', 0],
    ...connections === 1 ? [['Median latency, µs', 'medianLatency', 0]] : [],
    ...redis ? [['Redis CPU a request, µs', 'redisCpu', 1], ['Commands per 1,000 requests', 'commands', 1]] : []
  ]
  return table(['', ...columns.map(([heading]) => heading)], Object.entries(results).map(([entrant, samples]) =>
    [label(entrant), ...columns.map(([, field, digits]) => withSpread(column(samples, field), digits))]))
}

/** Needs every part of the benchmark. */
export function ratios ({ memory, refused, redis, flood, latency, inProcess, sizes }) {
  const against = (results, other, field = 'perSecond', own = OURS) => medianRatio(column(results[own], field), column(results[other], field))
  const peers = [PEER, FLEXIBLE]
  const against4 = other => medianRatio(inProcess.ipv4[other], inProcess.ipv4[OURS])
  const slowest = results => OTHER_ALGORITHMS.map(name => [name, against(results, OURS, undefined, name)]).sort((one, other) => one[1] - other[1])[0]
  const rows = [
    ['Redis: requests a second, against the best peer', Math.min(...peers.flatMap(peer => [peer, `${peer}, auto-pipelined`]).map(peer => against(redis, peer))), 1.5],
    [`Redis: less CPU a request than ${PEER}`, 1 / against(redis, PEER, 'redisCpu'), 3.5],
    [`Redis: three policies, against ${PEER} with one`, against(redis, PEER, undefined, 'three policies'), 1],
    [`Redis, flood: fewer commands than ${PEER}`, 1 / against(flood, PEER, 'commands'), 20],
    [`Redis, one connection: ${PEER}'s latency over ours`, 1 / against(latency, PEER, 'medianLatency'), 1 / 1.1],
    [`Redis: our slowest algorithm (${slowest(redis)[0]}), against our fixed window`, slowest(redis)[1], 0.7],
    ['Memory: requests a second, against the best peer', Math.min(...peers.map(peer => against(memory, peer))), 1],
    ['Memory: the same in process', Math.min(...peers.map(against4)), 1],
    ['Memory: requests a second, against headers only', against(memory, FLOOR), 0.97],
    [`Memory, refused: requests a second, against ${PEER}`, against(refused, PEER), 1.25],
    [`Memory: our slowest algorithm (${slowest(memory)[0]}), against our fixed window`, slowest(memory)[1], 0.85],
    [`IPv6: an address normalised, faster than ${PEER}`, inProcess.normalize[PEER] / inProcess.normalize[OURS], 4]
  ]
  const bytes = sizes.bytes[OURS]
  return table(['Fixed window unless said', 'Measured', 'Target', ''], [
    ...rows.map(([what, ratio, target]) => [what, times(ratio), times(target), ratio >= target ? 'met' : 'missed']),
    ['Bytes per IPv4 key', number(bytes), 130, bytes <= 130 ? 'met' : 'missed']
  ])
}

export function machine ({ rounds, seconds }) {
  const redis = /v=(\S+)/.exec(execFileSync(process.env.REDIS_SERVER ?? 'redis-server', ['--version']))[1]
  return `${cpus().length} cores of ${cpus()[0].model.trim()}, Node ${process.versions.node}, Redis ${redis}; ${rounds} rounds of ${seconds} s.`
}

export function details ({ inProcess, sizes, growth, ...http }) {
  const sections = Object.entries(http).map(([name, results]) => [CASES[name].title, httpTable(name, results)])
  if (inProcess) {
    const { ipv4, ipv6, normalize } = inProcess
    sections.push(
      ['In process, by address', table(['Nanoseconds a request', 'IPv4', 'IPv6'],
        Object.keys(ipv4).map(name => [label(name), withSpread(ipv4[name]), ipv6[name] ? withSpread(ipv6[name]) : '']))],
      ['Normalising an IPv6 address', table(['', 'Nanoseconds'], Object.entries(normalize).map(([name, time]) => [name, number(time)]))]
    )
  }
  if (sizes) {
    sections.push(['Size', table(['', 'Bytes per IPv4 key, at 200,000 keys', 'Import, ms'],
      Object.entries(sizes.bytes).map(([name, bytes]) => [name, number(bytes), sizes.imports[name] ? withSpread(sizes.imports[name]) : '']))])
  }
  if (growth) {
    sections.push(['Growth', table(['', 'Size', 'Nanoseconds a call', 'Longest call, ms', 'Memory after a flood of new keys'],
      growth.map(({ title, size, nanoseconds, longestMs, grown }) => [title, number(size), number(nanoseconds), longestMs ? number(longestMs, 1) : '', grown ? times(grown) : '']))])
  }
  return sections.map(([title, body]) => `### ${title}\n\n${body}`).join('\n\n')
}
