// Joins the Lua files into the scripts that Redis runs, as a module in build/.
import { createHash } from 'node:crypto'
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'

const FOLDER = 'lib/stores/redis/lua'

const CONSTANTS = new Map([...readFileSync(`${FOLDER}/constants.lua`, 'utf8').matchAll(/([A-Z_]+) = ([^,\s]+)/g)].map(match => match.slice(1)))

/**
 * Redis reads no files. So a `require` becomes a function that is called in its place, and a `dofile` a block, which is
 * quicker. Both see the locals around them.
 */
function joined (path) {
  return readFileSync(`${path}.lua`, 'utf8')
    .replace(/^\s*(--.*\n)?/gm, '').replace(/^ +/gm, '')
    .replace(/(?<!')\b[A-Z_]+\b(?!')/g, name => CONSTANTS.get(name) ?? name)
    .replace(/require\('(.+?)'\)/g, (_, name) => `(function ()\n${joined(join(dirname(path), name))}end)()`)
    .replace(/dofile\('(.+?)'\)/g, (_, name) => `do\n${joined(join(dirname(path), name))}end`)
}

export function writeLua () {
  const names = [...readFileSync(`${FOLDER}/sources.d.ts`, 'utf8').matchAll(/^export const (\w+)/gm)].map(([, name]) => name)
  const lines = names.map(name => {
    const source = joined(join(FOLDER, name.replace(/[A-Z]/g, letter => `-${letter.toLowerCase()}`)))
    return `export const ${name} = ${JSON.stringify({ source, sha: createHash('sha1').update(source).digest('hex') })}\n`
  })
  mkdirSync(`build/${FOLDER}`, { recursive: true })
  writeFileSync(`build/${FOLDER}/sources.js`, lines.join(''))
  writeFileSync(`build/${FOLDER}/sources.js.map`, '{ "mappings": "" }')
}
