// The scripts that find out what a server is, and what it allows.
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

/** Publishes an empty message, to learn whether PUBLISH is allowed. */
export const announceScript = scriptOf("return { redis.call('PUBLISH', ARGV[1], '') }")
