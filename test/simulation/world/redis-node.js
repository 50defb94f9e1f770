// One Redis master. A real server runs lib's scripts, while virtual time stands still. All that depends on a clock
// or on chance (TIME, expiry, the order of SCAN, the delivery of messages) is taken out of that server's hands.
import { createHash } from 'node:crypto'

const sha1 = text => createHash('sha1').update(text).digest('hex')

const sandboxed = source => `
local server = redis
local now, database = tonumber(table.remove(ARGV)), table.remove(ARGV)
local published, EXPIRIES = {}, 'expiries'
server.call('SELECT', database)

local function isLive (key)
  if tonumber(server.call('HGET', EXPIRIES, key) or now) >= now then return true end
  server.call('DEL', key)
  server.call('HDEL', EXPIRIES, key)
end
for _, key in ipairs(KEYS) do isLive(key) end

local function expireAt (key, time)
  server.call('HSET', EXPIRIES, key, string.format('%d', time))
  isLive(key)
  return 1
end

local virtual = {
  TIME = function () return { tostring(math.floor(now / 1000)), tostring(now % 1000 * 1000) } end,
  PUBLISH = function (channel, text) published[#published + 1] = { channel, text } return 0 end,
  PEXPIREAT = function (key, time) return expireAt(key, time + 0) end,
  PEXPIRE = function (key, ms) return expireAt(key, now + ms) end,
  DEL = function (...) server.call('HDEL', EXPIRIES, ...) return server.call('DEL', ...) end,
  SET = function (key, value, ...)
    -- Each option leads to the word after it.
    local words, options = { ... }, {}
    for i, word in ipairs(words) do options[word] = words[i + 1] or true end
    if options.PX and options.PX + 0 <= 0 then error("ERR invalid expire time in 'set' command") end
    if options.NX and isLive(key) and server.call('EXISTS', key) == 1 then return false end
    if not options.KEEPTTL then server.call('HDEL', EXPIRIES, key) end
    local answer = server.call('SET', key, value)
    if options.PX or options.PXAT then expireAt(key, options.PX and now + options.PX or options.PXAT + 0) end
    return answer
  end,
  SCAN = function (_, _, pattern)
    local names = {}
    for _, name in ipairs(server.call('KEYS', pattern)) do if isLive(name) then names[#names + 1] = name end end
    table.sort(names)
    return { '0', names }
  end
}
local function intercepted (call)
  return function (command, ...)
    if virtual[command] then return virtual[command](...) end
    return call(command, ...)
  end
end
local redis = setmetatable({ call = intercepted(server.call), pcall = intercepted(server.pcall) }, { __index = server })

return { published, (function () ${source}
end)() }`

/** The real server's hash for each script, by the hash that lib knows. */
const loaded = new Map()

export class RedisNode {
  /** Functions of a channel and a message. */
  subscribers = new Set()
  #world
  #database
  #scripts = new Set()

  constructor (world, database) {
    this.#world = world
    this.#database = database
  }

  async eval (source, keys, args) {
    const sha = sha1(source)
    if (!loaded.has(sha)) loaded.set(sha, await this.#real(server => server.script('LOAD', sandboxed(source))))
    this.#scripts.add(sha)
    return this.evalsha(sha, keys, args)
  }

  async evalsha (sha, keys, args) {
    if (!this.#scripts.has(sha)) throw new Error('NOSCRIPT No matching script. Please use EVAL.')
    const [published, reply = null] = await this.#real(server =>
      server.evalsha(loaded.get(sha), keys.length, ...keys, ...args, this.#database, this.#world.storeTime()))
    for (const [channel, text] of published) this.subscribers.forEach(hear => hear(channel, text))
    return reply
  }

  loseData () {
    this.#scripts.clear()
    return this.#real(server => server.eval("redis.call('SELECT', ARGV[1]) redis.call('FLUSHDB')", 0, this.#database))
  }

  #real (command) {
    return this.#world.loop.holdFor(command(this.#world.redis))
  }
}
