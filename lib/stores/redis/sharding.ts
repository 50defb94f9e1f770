// One address may stand for several servers, and a proxy such as twemproxy does not say so: it runs a whole script on
// the shard of its first key. Hosted services forbid the commands that would tell, so we find out by experiment.
import { createHash } from 'node:crypto'
import { randomId } from '../../random-id.ts'
import { misconfigured } from '../store-errors.ts'
import type { Reply } from './client.ts'
import { isCrossSlot } from './diagnose.ts'

/** A `cluster` refuses a script whose keys have different hash tags. A `proxy` runs it, on the wrong shard for some. */
export type Sharding = 'none' | 'cluster' | 'proxy'

/** Two equal shards pass for one server once in 2^15 checks. */
const SAMPLES = 16

const randomKey = () => `~${randomId()}`

/** Keys that no client can have. They are hashes, since a proxy may put names with a common start on one shard. */
export const spreadKeys = (count: number): string[] =>
  Array.from({ length: count }, (_, number) => `~${createHash('sha1').update(String(number)).digest('hex')}`)

/** Rejects for a proxy that ignores hash tags, behind which one client's keys cannot be kept together. */
export async function detectSharding (
  evaluate: (names: string[], commands: string[][]) => Promise<Reply>
): Promise<Sharding> {
  /** Each call is routed by its own name, and marks a shared tally. Only on one server does that get every mark. */
  async function reachOneServer (hashTag: () => string): Promise<boolean> {
    const newName = () => `{${hashTag()}}:(probe):${randomKey()}`
    const tally = newName()
    const replies = await Promise.all(Array.from({ length: SAMPLES }, (_, index) => evaluate([newName(), tally], [
      ['SET', 'KEY', '-'.repeat(SAMPLES), 'NX', 'PX', '60000'], ['SETRANGE', 'KEY', String(index), 'x'], ['GET', 'KEY']
    ])))
    const isComplete = replies.some(([marks]) => !String(marks).includes('-'))
    if (isComplete) await evaluate([tally], [['DEL', 'KEY']])
    return isComplete
  }

  try {
    // Twice, since a failover or a resent call can spoil a tally too.
    if (await reachOneServer(randomKey) || await reachOneServer(randomKey)) return 'none'
  } catch (error) {
    if (isCrossSlot(error)) return 'cluster'
    throw error
  }
  if (await reachOneServer(() => '~probe')) return 'proxy'
  throw misconfigured(
    'a proxy spreads keys with the same hash tag over several servers, which would multiply the limits',
    'Make it shard by the text in braces: in twemproxy, set hash_tag: "{}". Or give the limiter a server of its own.'
  )
}
