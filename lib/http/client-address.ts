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

export function proxyWarning ({ ip, ips }: FastifyRequest): string {
  const effect = 'so all clients behind the proxy share its budget.'
  if (!ip) {
    return `a request arrived without an address, as on a Unix socket, ${effect} ` +
      "Have the proxy send X-Forwarded-For, and set Fastify's trustProxy to (address, hop) => hop === 0."
  }
  const advice = `${effect} Set Fastify's trustProxy to the proxy's addresses, or clientIp to a header that it sets.`
  if (ips === undefined) return `X-Forwarded-For arrived while trustProxy is off, ${advice}`
  return `X-Forwarded-For arrived from a peer that trustProxy does not trust, ${advice} ` +
    'Newer versions of Fastify trust nobody if trustProxy is a number.'
}
