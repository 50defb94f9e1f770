// Where a request comes from, and what to tell an app that counts its proxy instead.
import type { FastifyRequest } from 'fastify'
import type { PluginOptions } from '../../types/options.ts'
import { isAddress } from '../addresses.ts'
import { LimiterError } from '../errors.ts'
import { isPromise } from '../maybe-async.ts'

export type ClientIp = PluginOptions['clientIp']

/** The address that the `clientIp` option gives, if it gives one. */
export function readClientIp (clientIp: ClientIp, request: FastifyRequest): string | undefined {
  if (clientIp === undefined) return undefined
  const given = typeof clientIp === 'string' ? request.headers[clientIp.toLowerCase()] : clientIp(request)
  if (isPromise(given)) throw new LimiterError('INVALID_RESULT', 'clientIp gave a promise, but must not be async.')
  // In a list, the last entry is from the nearest proxy. The client can write those before it.
  const list = String(given)
  const address = list.slice(list.lastIndexOf(',') + 1).trim()
  return isAddress(address) ? address : undefined
}

export const proxyWarning = ({ ip }: FastifyRequest): string => 'all clients behind the proxy share its budget, ' + (ip
  ? "since Fastify does not trust its X-Forwarded-For. Set trustProxy to the proxy's addresses (newer versions " +
    'ignore a number), or clientIp to a header that the proxy sets.'
  : 'since requests have no address, as on a Unix socket. Have the proxy send X-Forwarded-For, and set ' +
    "Fastify's trustProxy to (address, hop) => hop === 0.")
