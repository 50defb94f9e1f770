// The fields of a policy that belong to no algorithm.
import * as Type from 'typebox/type'
import {
  boolean, callback, duration, dynamic, either, fieldsOf, nothing, oneOf, wholeNumber, type Schema
} from '../schema.ts'

const MAX_ALLOW_LIST_LENGTH = 100_000

const statusCode = wholeNumber(400, 599)
const headerFormat = oneOf('x-ratelimit', 'draft-6', 'draft-11', 'draft-12')
const allowListEntry =
  Type.Union([Type.String(), Type.Number()], { description: 'an address, a range or a key' }) as Schema

export const cost = dynamic(wholeNumber(0))

/** Defaults at the top level, and fields of every policy. */
export const sharedSettings = {
  allowList: either(Type.Array(allowListEntry, {
    maxItems: MAX_ALLOW_LIST_LENGTH,
    description: `a list of up to ${MAX_ALLOW_LIST_LENGTH} addresses, ranges and keys`
  }), callback, nothing),
  ipv6Subnet: wholeNumber(0, 128),
  onStoreError: oneOf('fallback', 'allow', 'reject')
}

/** Likewise, for the plugin alone. */
export const httpSettings = {
  keyGenerator: callback,
  hook: oneOf('onRequest', 'preParsing', 'preValidation', 'preHandler'),
  statusCode,
  headers: either(
    headerFormat,
    Type.Array(headerFormat, { description: 'a list of these' }),
    Type.Literal(false, { description: 'false' }) as Schema
  ),
  problemDetails: boolean,
  onRejected: callback,
  errorResponseBuilder: callback
}

export const commonFields = {
  cost,
  dryRun: boolean,
  block: fieldsOf({
    duration,
    after: wholeNumber(1),
    extend: boolean,
    factor: Type.Number({ minimum: 1, maximum: 1000, description: 'a number from 1 to 1000' }) as Schema,
    maxDuration: duration,
    statusCode
  }, ['duration'])
}
