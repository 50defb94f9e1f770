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
  #proxyChecked = false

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
    if (!this.#proxyChecked) this.#checkProxy(request)
    const ip = request.ip || NO_ADDRESS
    // Most addresses need neither normalising nor escaping.
    if (ipv4ToNumber(ip) !== undefined) return createClient(ip, ip, request)
    const key = normalizeIP(ip, policy.ipv6Subnet)
    return createClient(key, storeKey(key), request)
  }

  #byKey (generated: unknown, policy: RoutePolicy, request: FastifyRequest): Client {
    const key = keyText(generated ?? '')
    if (key) {
      if (!this.#proxyChecked) this.#checkProxy(request, key)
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

  /** A generated key matters only if it is made from the address. */
  #checkProxy (request: FastifyRequest, generatedKey?: string): void {
    if (request.raw.headers['x-forwarded-for'] === undefined) return
    // Fastify has `ips` only with trustProxy.
    const trusted = request.ips !== undefined
    this.#proxyChecked = trusted || generatedKey === undefined || generatedKey.includes(request.ip)
    if (trusted || !this.#proxyChecked) return
    this.#log.warn('fastify-limiter: X-Forwarded-For arrived while trustProxy is off, so all clients behind the ' +
      "proxy share its budget. Set Fastify's trustProxy to the proxy's addresses.")
  }
}
