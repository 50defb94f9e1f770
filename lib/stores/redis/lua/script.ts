import { createHash } from 'node:crypto'

export interface Script {
  readonly source: string
  readonly sha: string
}

export const scriptOf = (source: string): Script => ({ source, sha: createHash('sha1').update(source).digest('hex') })

export const nowLua = `
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)`
