// The scripts that list a server's keys. Unlike a plain SCAN, all clients route and prefix them alike.
import { scriptOf } from './script.ts'

/** Leaves a key for a scan to meet. It lasts an hour, so that it outlives the scan. */
export const beaconScript = scriptOf("redis.call('SET', KEYS[1], '', 'PX', '3600000') return {}")

/**
 * One step of SCAN on the server that holds KEYS[1], which also shows the prefix that the client puts on keys.
 * Gives the next cursor, and the names from their brace on.
 */
export const scanScript = scriptOf(`
local prefix = string.match(KEYS[1], '^(.*){')
local pattern = string.gsub(prefix, '%p', '\\\\%0') .. '{*' .. string.gsub(ARGV[2], '%p', '\\\\%0')
local found = redis.call('SCAN', ARGV[1], 'MATCH', pattern, 'COUNT', ARGV[3])
local reply = { found[1] }
for i, name in ipairs(found[2]) do reply[i + 1] = string.sub(name, #prefix + 1) end
return reply`)
