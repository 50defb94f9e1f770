import { BlockList, isIP } from 'node:net'
import type { SharedSettings } from '../../types/policy.ts'
import { normalizeIP } from '../addresses.ts'
import { invalidOption, show } from '../errors.ts'
import type { Client } from './client.ts'

/** Gives whether a client is exempt, or a promise of that. */
export type AllowList = (client: Client) => unknown

const LOOKS_LIKE_IPV4 = /^\d+(\.[\d*]+){3}$/

export function compileAllowList (
  allowList: SharedSettings<unknown>['allowList'], path: string, addressOf: (request: unknown) => unknown
): AllowList | undefined {
  if (typeof allowList === 'function') {
    return ({ request, given, options }) =>
      request !== undefined && (options.allowList as typeof allowList)(request, given)
  }
  if (!allowList?.length) return undefined
  const keys = new Set<string>()
  let addresses: BlockList | undefined

  for (const [index, entry] of allowList.entries()) {
    const [address, ...bits] = entry.split('/').map(part => part.trim())
    const width = familyOf(address) === 'ipv4' ? 32 : 128
    const prefix = bits.length === 0 ? width : /^\d+$/.test(bits.join('/')) ? Number(bits[0]) : Infinity
    if (isIP(address) !== 0 && prefix <= width) {
      (addresses ??= new BlockList()).addSubnet(address, prefix, familyOf(address))
    } else if (isIP(address) !== 0 || LOOKS_LIKE_IPV4.test(address)) {
      throw invalidOption(`${path}[${index}] is ${show(entry)}, which is no valid address or ` +
        "range. Write it as '10.0.0.1' or '10.0.0.0/8'.")
    } else {
      keys.add(entry)
    }
  }
  return ({ request, key, address }) => keys.has(key) ||
    (addresses !== undefined && (isAmong(addresses, address) || isAmong(addresses, request && addressOf(request))))
}

function isAmong (addresses: BlockList, ip: unknown): boolean {
  if (typeof ip !== 'string') return false
  // An IPv6 address that holds an IPv4 client may be listed in either form.
  const forms = [normalizeIP(ip, 128), ...ip.includes(':') ? [ip] : []]
  return forms.some(address => isIP(address) !== 0 && addresses.check(address, familyOf(address)))
}

const familyOf = (address: string): 'ipv4' | 'ipv6' => address.includes(':') ? 'ipv6' : 'ipv4'
