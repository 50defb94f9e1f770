import { isIPv4, isIPv6 } from 'node:net'
import { LimiterError, show } from './errors.ts'

const WITH_PORT = /^(?:\[([^\]]+)\](?::\d+)?|([\d.]+):\d+)$/
const MAPPED = '::ffff:'

/**
 * One spelling for each client: no port or zone, IPv4-mapped addresses as IPv4, and IPv6 as the first
 * address of its subnet. Text that is no address is only put in lower case.
 */
export function normalizeIP (ip: string, ipv6Subnet = 64): string {
  if (typeof ip !== 'string' || !Number.isInteger(ipv6Subnet) || ipv6Subnet < 0 || ipv6Subnet > 128) {
    throw new LimiterError('INVALID_ARGUMENT', `normalizeIP takes an address and a subnet from 0 to 128, not (${typeof ip}, ${show(ipv6Subnet)})`)
  }
  if (!ip.includes(':')) return ip.toLowerCase()
  if (ip.startsWith(MAPPED) && isIPv4(ip.slice(MAPPED.length))) return ip.slice(MAPPED.length)

  const withPort = WITH_PORT.exec(ip)
  const address = withPort === null ? ip : withPort[1] ?? withPort[2]
  if (!isIPv6(address)) return address.toLowerCase()

  const groups = groupsOf(address)
  if (groups.findIndex(group => group !== 0) === 5 && groups[5] === 0xffff) {
    return `${groups[6] >> 8}.${groups[6] & 255}.${groups[7] >> 8}.${groups[7] & 255}`
  }
  for (let index = ipv6Subnet >> 4; index < 8; index++) groups[index] &= 0xffff0000 >>> Math.max(0, ipv6Subnet - 16 * index)
  return shortest(groups)
}

// An address library takes several times a whole decision for this, on every request (docs/performance.md).
function groupsOf (validAddress: string): number[] {
  const zone = validAddress.indexOf('%')
  const groups: number[] = []
  let gap = -1
  for (const part of (zone < 0 ? validAddress : validAddress.slice(0, zone)).split(':')) {
    if (part === '') {
      gap = groups.length
    } else if (part.includes('.')) {
      const [a, b, c, d] = part.split('.').map(Number)
      groups.push(a << 8 | b, c << 8 | d)
    } else {
      groups.push(parseInt(part, 16))
    }
  }
  while (groups.length < 8) groups.splice(gap, 0, 0)
  return groups
}

/** RFC 5952: the first longest run of two or more zero groups becomes `::`. */
function shortest (groups: number[]): string {
  let gapEnd = -1
  let gapLength = 1
  for (let index = 0, run = 0; index < 8; index++) {
    run = groups[index] === 0 ? run + 1 : 0
    if (run > gapLength) {
      gapEnd = index
      gapLength = run
    }
  }
  let text = ''
  for (let index = 0; index < 8; index++) {
    if (index === gapEnd) text += '::'
    else if (index <= gapEnd - gapLength || index > gapEnd) text += (index === 0 || index === gapEnd + 1 ? '' : ':') + groups[index].toString(16)
  }
  return text
}
