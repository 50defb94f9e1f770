import type { FastifyBaseLogger, FastifyRequest } from 'fastify'
import type { MaybePromise } from '../../types/policy.ts'
import { ipv4ToNumber, normalizeIP } from '../addresses.ts'
import { LimiterError } from '../errors.ts'
import { anonymousKey, createClient, describeKey, keyText, storeKey, type Client } from '../limiter/client.ts'
import { isPromise } from '../maybe-async.ts'
import type { RoutePolicy } from './route-policy.ts'

/** Requests without an address, as on a Unix socket, share one budget. */
const NO_ADDRESS = 'unknown'

/** Says whom a policy counts a request as. */
export class Identifier {
  readonly #log: FastifyBaseLogger
  #isProxyChecked = false

  constructor (log: FastifyBaseLogger) {
    this.#log = log
  }

  identify (policy: RoutePolicy, request: FastifyRequest): MaybePromise<Client> {
    const { keyGenerator } = policy.options
    if (keyGenerator === undefined) return this.#byAddress(policy, request)
    const generated = keyGenerator(request)
    return isPromise(generated) ? this.#byKeyLater(generated, policy, request) : this.#byKey(generated, policy, request)
  }

  #byAddress (policy: RoutePolicy, request: FastifyRequest): Client {
    if (!this.#isProxyChecked) this.#checkProxy(request)
    const ip = request.ip || this.#withoutAddress(request)
    // Most addresses need neither normalising nor escaping.
    if (ipv4ToNumber(ip) !== undefined) return createClient(ip, ip, request)
    const key = normalizeIP(ip, policy.ipv6Subnet)
    return createClient(key, storeKey(key), request)
  }

  #byKey (generated: unknown, policy: RoutePolicy, request: FastifyRequest): Client {
    const key = keyText(generated ?? '')
    if (key) {
      if (!this.#isProxyChecked) this.#checkProxy(request, key)
      return createClient(key, storeKey(key), request, generated)
    }
    if (key === undefined) {
      throw new LimiterError('INVALID_RESULT', `the result of keyGenerator in policy '${policy.name}' is ` +
        `${describeKey(generated)}, but must be text, a number or nothing.`)
    }
    const { key: address } = this.#byAddress(policy, request)
    return createClient(address, anonymousKey(address), request)
  }

  async #byKeyLater (generated: PromiseLike<unknown>, policy: RoutePolicy, request: FastifyRequest): Promise<Client> {
    return this.#byKey(await generated, policy, request)
  }

  /** Warns, once, if the address that a request is counted by is its proxy's. */
  #checkProxy (request: FastifyRequest, generatedKey?: string): void {
    if (!request.raw.headers['x-forwarded-for']) return
    // The socket's address comes first. Fastify has `ips` only with trustProxy.
    const { ips } = request
    this.#isProxyChecked = ips !== undefined && ips.length > 1
    if (this.#isProxyChecked) return
    // A generated key matters only if it is made from the address.
    if (generatedKey !== undefined && !isMadeFrom(generatedKey, String(request.ip))) return
    this.#warnOfProxy(request)
  }

  /** A Unix socket has a proxy before it, even one that sends no X-Forwarded-For. */
  #withoutAddress (request: FastifyRequest): string {
    if (!this.#isProxyChecked && typeof request.server.server.address() === 'string') this.#warnOfProxy(request)
    return NO_ADDRESS
  }

  #warnOfProxy (request: FastifyRequest): void {
    this.#isProxyChecked = true
    this.#log.warn(`fastify-limiter: ${proxyAdvice(request)}`)
  }
}

const isMadeFrom = (key: string, ip: string): boolean => key.includes(ip) || key.includes(normalizeIP(ip))

function proxyAdvice ({ ip, ips }: FastifyRequest): string {
  const effect = 'so all clients behind the proxy share its budget.'
  if (!ip) {
    return `a request arrived without an address, as on a Unix socket, ${effect} ` +
      "Have the proxy send X-Forwarded-For, and set Fastify's trustProxy to (address, hop) => hop === 0."
  }
  const advice = `${effect} Set Fastify's trustProxy to the proxy's addresses.`
  if (ips === undefined) return `X-Forwarded-For arrived while trustProxy is off, ${advice}`
  return `X-Forwarded-For arrived from a peer that trustProxy does not trust, ${advice} ` +
    'Newer versions of Fastify trust nobody if it is a number.'
}
