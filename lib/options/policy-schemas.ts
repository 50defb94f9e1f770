// The fields of a policy that belong to no algorithm.
import {
  boolean, callback, duration, dynamic, either, fieldsOf, listOf, nothing, number, oneOf, refined, toBoolean,
  wholeNumber
} from '../schema.ts'

const LONGEST_ALLOW_LIST = 100_000

const statusCode = wholeNumber(400, 599)
const headerFormat = oneOf('x-ratelimit', 'draft-6', 'draft-11', 'draft-12')
// Keys are compared as text, also those that a keyGenerator gives as numbers.
const allowListEntry = refined('an address, a range or a key', value => typeof value === 'string', {
  convert: value => Number.isFinite(value) ? String(value) : value
})

export const mode = oneOf('enforce', 'dry-run', 'off')
export const cost = dynamic(wholeNumber(0))

/** Defaults at the top level, and fields of every policy. */
export const sharedSettings = {
  allowList: either(
    listOf(`a list of up to ${LONGEST_ALLOW_LIST} addresses, ranges and keys`, allowListEntry, LONGEST_ALLOW_LIST),
    callback,
    nothing
  ),
  ipv6Subnet: wholeNumber(0, 128),
  onStoreError: oneOf('fallback', 'allow', 'reject')
}

/** Like `sharedSettings`, but only the plugin has them. */
export const httpSettings = {
  keyGenerator: callback,
  hook: oneOf('onRequest', 'preParsing', 'preValidation', 'preHandler'),
  statusCode,
  headers: either(
    headerFormat,
    listOf('a list of these', headerFormat),
    refined('false', value => value === false, { convert: toBoolean })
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
    factor: number('a number from 1 to 1000', { minimum: 1, maximum: 1000 }),
    maxDuration: duration,
    statusCode
  }, ['duration'])
}
