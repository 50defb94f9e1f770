// Tells the errors of Redis that pass from those that need a person.
import { misconfigured, wordsOf } from '../store-errors.ts'

const COMMANDS = 'EVAL, EVALSHA, TIME, GET, GETRANGE, SET, SETRANGE, PEXPIREAT and DEL'
const USE_CLUSTER_CLIENT = 'That server is one of a Cluster. Use a Cluster client, such as new Cluster() of ioredis.'

const FIXES: Array<[RegExp, string]> = [
  [/NOAUTH|WRONGPASS|invalid password/, "Give the client Redis's user name and password."],
  [
    /NOPERM|can't (run|access)|has no permissions|ACL failure|No permissions/,
    `Allow its user ${COMMANDS} on the keys under the store's prefix, and SCAN for list and resetAll. ` +
      "The manual's Redis page has the ACL line."
  ],
  [/unknown (\w+ )?command/i, `The limiter needs scripts, with ${COMMANDS}. Turn them on, or use another server.`],
  [
    /self.signed certificate|unable to (verify|get).* certificate|certificate's altnames|certificate has expired/,
    "Give the client the authority of Redis's certificate as `ca`, and a host name that the certificate holds."
  ],
  [/ERR syntax error/, 'The limiter needs Redis 6.2 or later, or Valkey.']
]

/** The error itself, unless it shows a wrong set-up. `command` is the one that failed, if the words may not name it. */
export function diagnosed (error: unknown, isCluster: boolean, command?: string): unknown {
  const words = wordsOf(error)
  // A Cluster client wraps the error of its last node.
  const cause = (error as { lastNodeError?: unknown } | undefined)?.lastNodeError
  if (cause !== undefined && diagnosed(cause, isCluster) !== cause) return diagnosed(cause, isCluster)
  if (!isCluster && /^MOVED /.test(words)) return misconfigured(words, USE_CLUSTER_CLIENT)
  const fix = FIXES.find(([pattern]) => pattern.test(words))?.[1]
  return fix === undefined ? error : misconfigured(command === undefined ? words : `${command}: ${words}`, fix)
}
