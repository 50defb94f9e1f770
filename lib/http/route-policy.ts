import type { FastifyRequest } from 'fastify'
import type { Hook, MaybePromise } from '../../types/policy.ts'
import { ipv4ToNumber, isAddress, normalizeIP } from '../addresses.ts'
import { LimiterError, showWithoutFields } from '../errors.ts'
import { anonymousKey, createClient, keyText, storeKey, type Client } from '../limiter/client.ts'
import type { Core } from '../limiter/core.ts'
import { Policy } from '../limiter/policy.ts'
import { andThen } from '../maybe-async.ts'
import type { PolicyOptions } from '../options/policy-options.ts'
import { proxyWarning, readClientIp, type ClientIp } from './client-address.ts'
import { isOnUnixSocket } from './internals/connection.ts'

/** The key that requests without an address share. */
const NO_ADDRESS = 'unknown'
/** After so many requests without a key, a `keyGenerator` is thought never to give one. */
const KEYLESS_REQUESTS = 300

/** A policy of the plugin. It has HTTP settings, and says which client a request is counted as. */
export class RoutePolicy extends Policy {
  readonly hook: Hook = this.options.hook ?? 'onRequest'
  /** The same as `hook`, but `undefined` if `mode` is `'off'` and no override can turn it on. */
  readonly runsAt
  /** An inline policy's options as each of its routes wrote them, by the route's `config`. */
  readonly optionsByRoute = new WeakMap<object, PolicyOptions | undefined>()
  declare readonly host: Core
  readonly #clientIp
  #isProxyChecked = false
  /** Counts down to the warning that `keyGenerator` gives nothing. The first key sets it to 0, so none comes. */
  #keylessRequestsLeft = KEYLESS_REQUESTS

  constructor (name: string, options: PolicyOptions, path: string, core: Core, clientIp: ClientIp) {
    super(name, options, path, core)
    this.runsAt = core.mode === 'off' && !core.overrides ? undefined : this.hook
    this.#clientIp = clientIp
  }

  /** A call from code may give any object as its request. */
  override optionsFor (request: FastifyRequest | undefined): PolicyOptions {
    return this.optionsByRoute.get(request?.routeOptions?.config as object) ?? this.options
  }

  override addressOf (request: FastifyRequest): string {
    return readClientIp(this.#clientIp, request) ?? request.ip
  }

  /** A key from code may be `request.ip`, to which some proxies add a port. So here an address may have one. */
  override readonly isAddress = isAddress

  override identify (request: FastifyRequest, options = this.optionsFor(request)): MaybePromise<Client> {
    const { keyGenerator } = options
    if (keyGenerator === undefined) {
      const key = this.#addressKey(request)
      return createClient(options, key, storeKey(key), request)
    }
    return andThen(keyGenerator(request), this.#byKey.bind(this, request, options))
  }

  #addressKey (request: FastifyRequest): string {
    const given = readClientIp(this.#clientIp, request)
    if (given === undefined) this.#checkProxy(request)
    const ip = given ?? request.ip
    // A Unix socket has a proxy before it, even one that sends no X-Forwarded-For.
    if (!ip && isOnUnixSocket(request)) this.host.monitor.warn(proxyWarning(request))
    if (!ip) return NO_ADDRESS
    // Most addresses need no normalising.
    return ipv4ToNumber(ip) === undefined ? normalizeIP(ip, this.options.ipv6Subnet) : ip
  }

  #byKey (request: FastifyRequest, options: PolicyOptions, generated: unknown): Client {
    const key = keyText(generated ?? '')
    if (key) {
      this.#keylessRequestsLeft = 0
      this.#checkProxy(request, key)
      return createClient(options, key, storeKey(key), request, generated)
    }
    if (key === undefined) {
      throw new LimiterError('INVALID_RESULT', `the result of keyGenerator in policy '${this.name}' is ` +
        `${showWithoutFields(generated)}, but must be text, a number or nothing.`)
    }
    if (--this.#keylessRequestsLeft === 0) {
      this.host.monitor.warn(`keyGenerator in policy '${this.name}' gave no key for its first ${KEYLESS_REQUESTS} ` +
        `requests, so they were counted by address. It runs at '${this.hook}'. If it reads the user, set hook to ` +
        "one that follows the login, such as 'preHandler'.")
    }
    const address = this.#addressKey(request)
    return createClient(options, address, anonymousKey(address), request)
  }

  /** Warns if `request.ip` is a proxy's address, and is the key or a part of `generatedKey`. */
  #checkProxy (request: FastifyRequest, generatedKey?: string): void {
    if (this.#isProxyChecked || !request.raw.headers['x-forwarded-for']) return
    // Fastify has `ips` only with trustProxy, and the socket's own address is the first.
    const isTrusted = (request.ips ?? []).length > 1
    const countsIp = generatedKey === undefined || isMadeFrom(generatedKey, String(request.ip))
    this.#isProxyChecked = isTrusted || countsIp
    if (countsIp && !isTrusted) this.host.monitor.warn(proxyWarning(request))
  }
}

const isMadeFrom = (key: string, ip: string) => key.includes(ip) || key.includes(normalizeIP(ip))
