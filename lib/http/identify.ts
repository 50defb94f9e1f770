import type { FastifyBaseLogger, FastifyRequest } from 'fastify'
import type { MaybePromise } from '../../types/policy.ts'
import { normalizeIP } from '../addresses.ts'
import { LimiterError } from '../errors.ts'
import type { Client } from '../limiter/bid.ts'
import { anonymousKey, describeKey, keyText, storeKey } from '../limiter/keys.ts'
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
    if (keyGenerator === undefined) {
      const key = this.#address(policy, request)
      return { key, storeKey: storeKey(key), request }
    }
    const generated = keyGenerator(request)
    return isPromise(generated) ? Promise.resolve(generated).then(key => this.#named(key, policy, request)) : this.#named(generated, policy, request)
  }

  #named (generated: unknown, policy: RoutePolicy, request: FastifyRequest): Client {
    const key = keyText(generated ?? '')
    if (key) {
      if (!this.#proxyChecked) this.#checkProxy(request, key)
      return { key, generated, storeKey: storeKey(key), request }
    }
    if (key === undefined) {
      throw new LimiterError('INVALID_RESULT', `the result of keyGenerator in policy '${policy.name}' is ${describeKey(generated)}, but must be text, a number or nothing.`)
    }
    const address = this.#address(policy, request)
    return { key: address, storeKey: anonymousKey(address), request }
  }

  #address (policy: RoutePolicy, request: FastifyRequest): string {
    if (!this.#proxyChecked) this.#checkProxy(request)
    return normalizeIP(request.ip || NO_ADDRESS, policy.ipv6Subnet)
  }

  /** A generated key matters only if it is made from the address. */
  #checkProxy (request: FastifyRequest, generatedKey?: string): void {
    if (request.raw.headers['x-forwarded-for'] === undefined) return
    // Fastify has `ips` only with trustProxy.
    const trusted = request.ips !== undefined
    this.#proxyChecked = trusted || generatedKey === undefined || generatedKey.includes(request.ip)
    if (trusted || !this.#proxyChecked) return
    this.#log.warn("fastify-limiter: X-Forwarded-For arrived while trustProxy is off, so all clients behind the proxy share its budget. Set Fastify's trustProxy to the proxy's addresses.")
  }
}
