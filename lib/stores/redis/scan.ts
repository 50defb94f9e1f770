// Lists the keys of every shard. SCAN runs in a script, which its first key routes.
import type { Connection } from './connection.ts'
import { scan } from './lua/sources.js'
import { spreadKeys } from './sharding.ts'

/** Keeps one step of a scan, and the calls for its keys, to about a millisecond of Redis's time. */
const KEYS_PER_SCAN = '200'
/** With `MAX_HIDDEN_SHARDS` equal shards, one of them gets no beacon about once in a million scans. */
const BEACONS = 256
const MAX_HIDDEN_SHARDS = 16

/** Gives the names from their brace on, a few at a time. */
export async function * scanAll (connection: Connection): AsyncIterable<string[]> {
  const keys = connection.keyForEachMaster()
  if (connection.isSharded && keys.length === 1) yield * scanHiddenShards(connection)
  else for (const key of keys) yield * scanShard(connection, `{${key}}`)
}

async function * scanShard (connection: Connection, routingName: string): AsyncIterable<string[]> {
  let cursor = '0'
  do {
    const reply = await connection.run(scan, [routingName], [cursor, KEYS_PER_SCAN])
    cursor = String(reply[0])
    yield reply.slice(1).map(String)
  } while (cursor !== '0')
}

/** For shards behind one address. It scatters beacon keys, and scans the shard of each beacon that no scan has met. */
async function * scanHiddenShards (connection: Connection): AsyncIterable<string[]> {
  const unseen = new Set(spreadKeys(BEACONS).map(key => `{${key}}:(beacon)`))
  // They last an hour, so that they outlive the scan.
  await Promise.all([...unseen].map(beacon => connection.commands([beacon], [['SET', 'KEY', '', 'PX', '3600000']])))
  let shards = 0
  for (const beacon of unseen) {
    if (++shards > MAX_HIDDEN_SHARDS) {
      throw new Error(`more than ${MAX_HIDDEN_SHARDS} shards stand behind Redis's address, so some of their keys may ` +
        'not be found. Use a Cluster client that reaches each shard, or reset keys one by one.')
    }
    for await (const names of scanShard(connection, beacon)) {
      for (const name of names) unseen.delete(name)
      yield names
    }
  }
}
