// Tells Redis's transient errors from those that need a change of set-up.
import { BAD_CERTIFICATE, misconfigured, messageOf, withFix, type Fixes } from '../store-errors.ts'

const COMMANDS = 'EVAL, EVALSHA, TIME, GET, GETRANGE, SET, SETRANGE, PEXPIREAT and DEL'
const USE_CLUSTER_CLIENT = 'That server is one of a Cluster. Use a Cluster client, such as new Cluster() of ioredis.'
const RECONNECT = 'If a failover has moved the host name, the client must connect again: ' +
  "give ioredis reconnectOnError: error => error.message.includes('READONLY')."

/** Redis 6 wraps these in a script's error message, so they may stand anywhere in it. */
const TRANSIENT = /\b(LOADING|BUSY|MASTERDOWN|CLUSTERDOWN|TRYAGAIN|OOM|MISCONF|NOREPLICAS|NOSCRIPT|CROSSSLOT)\b/

const FIXES: Fixes = [
  [/NOAUTH|WRONGPASS|invalid password/, "Give the client Redis's user name and password."],
  [
    /NOPERM|can't (run|access)|has no permissions|ACL failure|No permissions/,
    `Allow its user ${COMMANDS} on the keys under the store's prefix, and SCAN for list and resetAll. ` +
      "The manual's Redis page has the ACL line."
  ],
  [
    /unknown (\w+ )?command|(command|script).* (not allowed|not supported|disabled)|unsupported command/i,
    `The limiter needs scripts, with ${COMMANDS}, and SCAN for list and resetAll. Turn them on, or use another server.`
  ],
  [
    /nonexistent global|attempt to (call|index)|Error compiling script/,
    "The limiter's scripts need the Lua of Redis, with its struct and cjson libraries. Use a server that has them."
  ],
  BAD_CERTIFICATE,
  [/ERR syntax error/, 'The limiter needs Redis 6.0 or later, or Valkey.']
]

export const isTransient = (error: unknown): boolean => TRANSIENT.test(messageOf(error))
export const isCrossSlot = (error: unknown): boolean => messageOf(error).includes('CROSSSLOT')

/** Gives an error that names the fix, if one is known, and else the error itself. */
export function diagnosed (error: unknown, isCluster: boolean): unknown {
  // A Cluster client wraps the error of its last node.
  const cause = (error as { lastNodeError?: unknown } | undefined)?.lastNodeError
  if (cause !== undefined && diagnosed(cause, isCluster) !== cause) return diagnosed(cause, isCluster)

  // lua/run.lua names the failed command last, since clients act on an error's first word.
  const message = messageOf(error).replace(/^(.*) \(in ([A-Z]+)\)$/s, '$2: $1')
  if (isTransient(error)) return error
  if (/\bREADONLY\b/.test(message)) return isCluster ? error : new Error(`${message.replace(/\.$/, '')}. ${RECONNECT}`)
  if (!isCluster && /^MOVED /.test(message)) return misconfigured(message, USE_CLUSTER_CLIENT)
  return withFix(FIXES, error, message)
}
