// Clients' addresses, each in one spelling.
import { isIP, isIPv4, isIPv6 } from 'node:net'
import ipaddr from 'ipaddr.js'
import { invalidArgument, show } from './errors.ts'

const BRACKETED = /^\[([^\]]+)\](?::\d+)?$/
const PORT = /:\d+$/
const ZONE = /%.*/
const MAPPED = '::ffff:'
const DOT = 46
const ZERO = 48
const LONGEST_IPV4 = '255.255.255.255'.length

/**
 * One spelling for each client: no port or zone, an IPv4 client inside an IPv6 address as IPv4, and IPv6 as
 * the first address of its subnet. Text that is no address is only put in lower case.
 */
export function normalizeIP (ip: string, ipv6Subnet = 64): string {
  if (typeof ip !== 'string' || !Number.isInteger(ipv6Subnet) || ipv6Subnet < 0 || ipv6Subnet > 128) {
    throw invalidArgument(
      `normalizeIP takes an address and a subnet from 0 to 128, not (${typeof ip}, ${show(ipv6Subnet)})`)
  }
  if (!ip.includes(':')) return ip.toLowerCase()
  // A server that listens on '::' sees every IPv4 client in this form.
  if (ip.startsWith(MAPPED) && isIPv4(ip.slice(MAPPED.length))) return ip.slice(MAPPED.length)
  const address = isIPv6(ip) ? ip : withoutPort(ip)
  return isIPv6(address) ? subnetOf(address, ipv6Subnet) : address.toLowerCase()
}

/** With or without a port. */
export const isAddress = (text: string): boolean => isIP(withoutPort(text)) !== 0

/** Some proxies add a port to an IPv6 address without brackets. If the whole is an address too, it is read as one. */
function withoutPort (text: string): string {
  const bare = text.replace(PORT, '')
  return BRACKETED.exec(text)?.[1] ?? (isIPv6(bare) || /^[\d.]+$/.test(bare) ? bare : text)
}

function subnetOf (text: string, ipv6Subnet: number): string {
  // ipaddr.js rejects some zones, and would take '::1.2.3.4' for a mapped address.
  const address = ipaddr.IPv6.parse(text.replace(ZONE, '').replace(/^::(?=\d+\.)/, '0::'))
  const groups = address.parts
  const ipv4 = embeddedIPv4(groups)
  if (ipv4 !== undefined) return numberToIPv4(ipv4)
  // A network's own NAT64 (RFC 8215) may put the IPv4 address anywhere in the rest, so none of that is cut.
  const subnet = groups[0] === 0x64 && groups[1] === 0xff9b && groups[2] === 1 ? 128 : ipv6Subnet
  for (let index = subnet >> 4; index < 8; index++) groups[index] &= 0xffff0000 >>> Math.max(0, subnet - 16 * index)
  return address.toRFC5952String()
}

/** The subnet of such an address is that of a translator or a relay, which all of its IPv4 clients share. */
function embeddedIPv4 ([a, b, c, d, e, f, high, low]: number[]): number | undefined {
  const isTeredo = a === 0x2001 && b === 0
  if (isTeredo) return ~(high << 16 | low)
  const isNat64 = a === 0x64 && b === 0xff9b && (c | d | e | f) === 0
  const isMapped = (a | b | c | d | e) === 0 && f === 0xffff
  return isNat64 || isMapped ? high << 16 | low : undefined
}

let lastText = ''
let lastNumber: number | undefined

/**
 * An IPv4 address in its one spelling as 32 bits, or `undefined` for any other text. The last answer is kept, since
 * a request's key is read once to name the client, and again by the memory store.
 */
export function ipv4ToNumber (text: string): number | undefined {
  if (text.length > LONGEST_IPV4) return undefined
  if (text !== lastText) lastNumber = parseIPv4(lastText = text)
  return lastNumber
}

export const numberToIPv4 = (bits: number): string =>
  `${bits >>> 24}.${bits >> 16 & 255}.${bits >> 8 & 255}.${bits & 255}`

/** By hand, since it runs for every request and must allocate nothing. */
function parseIPv4 (text: string): number | undefined {
  let address = 0
  let octet = -1
  let dots = 0
  for (let index = 0; index < text.length; index++) {
    const digit = text.charCodeAt(index) - ZERO
    if (digit === DOT - ZERO && octet >= 0) {
      address = address << 8 | octet
      octet = -1
      dots++
    } else {
      // No leading zeros: '01' and '1' are different keys.
      if (digit < 0 || digit > 9 || octet === 0) return undefined
      octet = octet < 0 ? digit : octet * 10 + digit
      if (octet > 255) return undefined
    }
  }
  return dots === 3 && octet >= 0 ? address << 8 | octet : undefined
}
