-- Runs the JSON list of commands in ARGV[1], where 'KEY' stands for the last key, and gives the last answer.
-- An error names its command, which Redis may not do.
local answer
for _, command in ipairs(cjson.decode(ARGV[1])) do
  if command[2] == 'KEY' then command[2] = KEYS[#KEYS] end
  answer = redis.pcall(unpack(command))
  if type(answer) == 'table' and answer.err then return { err = answer.err .. ' (in ' .. command[1] .. ')' } end
end
return { type(answer) == 'string' and answer or '' }
