import { BlockList, isIP } from 'node:net'
import type { MaybePromise, SharedSettings } from '../../types/policy.ts'
import { normalizeIP } from '../addresses.ts'
import { LimiterError, show } from '../errors.ts'
import type { Client } from './client.ts'

export type AllowList = (client: Client) => MaybePromise<unknown>

type AllowListOption = SharedSettings<unknown>['allowList']

const LOOKS_LIKE_IPV4 = /^\d+(\.[\d*]+){3}$/

interface Entries {
  readonly keys: Set<string>
  readonly addresses: BlockList | undefined
}

// A top-level list is shared by every policy, and read once.
const parsed = new WeakMap<readonly string[], Entries>()

export function compileAllowList (
  allowList: AllowListOption, path: string, policy: { addressOf (request: unknown): unknown }
): AllowList | undefined {
  if (typeof allowList === 'function') return ({ request, given }) => request !== undefined && allowList(request, given)
  if (!allowList?.length) return undefined
  if (!parsed.has(allowList)) parsed.set(allowList, parseEntries(allowList, path))
  const { keys, addresses } = parsed.get(allowList)!

  return ({ request, key, address }) => {
    if (keys.has(key)) return true
    if (addresses === undefined) return false
    return isAmong(addresses, address) || isAmong(addresses, request && policy.addressOf(request))
  }
}

function isAmong (addresses: BlockList, ip: unknown): boolean {
  if (typeof ip !== 'string') return false
  // An IPv6 address that holds an IPv4 client may be listed in either form.
  const forms = [normalizeIP(ip, 128), ...ip.includes(':') ? [ip] : []]
  return forms.some(address => isIP(address) !== 0 && addresses.check(address, familyOf(address)))
}

const familyOf = (address: string): 'ipv4' | 'ipv6' => address.includes(':') ? 'ipv6' : 'ipv4'

function parseEntries (list: readonly string[], path: string): Entries {
  const keys = new Set<string>()
  let addresses: BlockList | undefined

  list.forEach((entry, index) => {
    const [address, ...bits] = entry.split('/').map(part => part.trim())
    if (isIP(address) === 0 && !LOOKS_LIKE_IPV4.test(address)) {
      keys.add(entry)
      return
    }
    const width = familyOf(address) === 'ipv4' ? 32 : 128
    const prefix = bits.length === 0 ? width : /^\d+$/.test(bits.join('/')) ? Number(bits[0]) : Infinity
    if (isIP(address) === 0 || prefix > width) {
      const found = `${path}[${index}] is ${show(entry)}`
      throw new LimiterError('INVALID_OPTION',
        `${found}, which is no valid address or range. Write it as '10.0.0.1' or '10.0.0.0/8'.`)
    }
    addresses ??= new BlockList()
    addresses.addSubnet(address, prefix, familyOf(address))
  })
  return { keys, addresses }
}
