// `reply.header` stores all names from one line, which V8 cannot make fast: three calls add 18% to the instructions
// that a limit costs. So we write where it does, to an object that each reply holds under a private symbol.
import type { FastifyReply } from 'fastify'

/** By their names in lower case. It lacks those that were set on the raw response. */
export type ReplyHeaders = Record<string, string | number>

const MARK = 'fastify-limiter-mark'
let headersSymbol = Symbol('not found yet')

export function headersOf (reply: FastifyReply): ReplyHeaders {
  return (reply as unknown as Record<symbol, ReplyHeaders | undefined>)[headersSymbol] ?? findHeaders(reply)
}

/** By what it holds, not by its name. If Fastify keeps headers in another way, each write is a `reply.header`. */
function findHeaders (reply: FastifyReply): ReplyHeaders {
  reply.header(MARK, MARK)
  const symbol = Object.getOwnPropertySymbols(reply).find(own => Reflect.get(reply, own)?.[MARK] === MARK)
  reply.removeHeader(MARK)
  if (symbol === undefined) return throughPublicMethods(reply)
  headersSymbol = symbol
  return Reflect.get(reply, symbol)
}

const throughPublicMethods = (reply: FastifyReply): ReplyHeaders => new Proxy({}, {
  get: (_, name: string) => reply.getHeader(name),
  set: (_, name: string, value) => !!reply.header(name, value)
})
