// The scripts for all that is no decision. Scripts reach every client, key prefix and master in the same way.
import { nowLua, scriptOf } from './script.ts'

/** Tries each command that a decision needs. Gives the first that fails and its error, since Redis may not name it. */
export const probeScript = scriptOf(`
local key = KEYS[1]
local commands = {
  { 'TIME' }, { 'SET', key, 'probe', 'PX', '1000' }, { 'GET', key }, { 'GETRANGE', key, '0', '1' },
  { 'SETRANGE', key, '0', 'p' }, { 'PEXPIREAT', key, '1' }, { 'DEL', key }
}
for _, command in ipairs(commands) do
  local answer = redis.pcall(unpack(command))
  if type(answer) == 'table' and answer.err then return { command[1], answer.err } end
end
return {}`)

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

/** Gives Redis's clock, and the text of each key, or '' for none. */
export const readScript = scriptOf(`${nowLua}
local reply = { now }
for i, key in ipairs(KEYS) do reply[i + 1] = redis.call('GET', key) or '' end
return reply`)

/**
 * Writes only if every key is still as it was read. Each key has three arguments: the SHA-1 of what was read, the
 * new text ('' deletes it), and when that expires ('' leaves the key alone, and '0' is never).
 */
export const swapScript = scriptOf(`
for i, key in ipairs(KEYS) do
  if redis.sha1hex(redis.call('GET', key) or '') ~= ARGV[3 * i - 2] then return { 0 } end
end
for i, key in ipairs(KEYS) do
  local value, expiresAt = ARGV[3 * i - 1], ARGV[3 * i]
  if expiresAt == '' then -- It was only read.
  elseif value == '' then redis.call('DEL', key)
  elseif expiresAt == '0' then redis.call('SET', key, value)
  else redis.call('SET', key, value, 'PXAT', expiresAt) end
end
return { 1 }`)
