// The scripts that check and list a server. Unlike plain commands, all clients route and prefix them alike.
import { scriptOf } from './script.ts'

/** Runs `commands`, and leaves the last reply in `answer`. An error names its command, which Redis may not do. */
const runCommandsLua = `
local answer
for _, command in ipairs(commands) do
  answer = redis.pcall(unpack(command))
  if type(answer) == 'table' and answer.err then return { err = answer.err .. ' (in ' .. command[1] .. ')' } end
end`

/** Tries each command that some decision needs. */
export const probeScript = scriptOf(`
local key = KEYS[1]
local commands = {
  { 'TIME' }, { 'SET', key, 'probe', 'PX', '1000' }, { 'SET', key, 'probe', 'KEEPTTL' }, { 'GET', key },
  { 'GETRANGE', key, '0', '1' }, { 'SETRANGE', key, '0', 'p' }, { 'PEXPIREAT', key, '1' }, { 'DEL', key }
}
${runCommandsLua}
return {}`)

/** Sets mark ARGV[1] of the ARGV[2] in the tally KEYS[2], and gives 1 if all are set now. KEYS[1] only routes it. */
export const markScript = scriptOf(`
local tally = KEYS[2]
local commands = {
  { 'SET', tally, string.rep('-', tonumber(ARGV[2])), 'NX', 'PX', '60000' }, { 'SETRANGE', tally, ARGV[1], 'x' },
  { 'GET', tally }
}
${runCommandsLua}
if string.find(answer, '-', 1, true) then return { 0 } end
redis.pcall('DEL', tally)
return { 1 }`)

/** Leaves a key for a scan to meet. It lasts an hour, so that it outlives the scan. */
export const beaconScript = scriptOf("redis.call('SET', KEYS[1], '', 'PX', '3600000') return {}")

/** Announces nothing, to learn whether it may. */
export const announceScript = scriptOf("return { redis.call('PUBLISH', ARGV[1], '') }")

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
