import { execFileSync } from 'node:child_process'
import { readFileSync, writeFileSync } from 'node:fs'
import { cpus } from 'node:os'

export const REDIS_SERVER = process.env.REDIS_SERVER ?? 'redis-server'

const inDocs = name => new URL(`../docs/${name}`, import.meta.url)

function machine ({ programs = [] }) {
  const redis = programs.includes(REDIS_SERVER) ? `, Redis ${/v=(\S+)/.exec(execFileSync(REDIS_SERVER, ['--version']))[1]}` : ''
  return `${cpus().length} cores of ${cpus()[0].model.trim()}, Node ${process.versions.node}${redis}`
}

/** Puts a part's report between its two marks in the manual, and saves its charts. */
export function writeFigures (name, part, results) {
  const { page = 'performance.md' } = part
  const text = readFileSync(inDocs(page), 'utf8')
  const block = new RegExp(`(<!-- figures: ${name} -->)[^]*?(<!-- end of figures -->)`)
  if (!block.test(text)) throw new Error(`docs/${page} has no place for the figures of ${name}`)
  const figures = `${part.report(results)}\n\n<sub>\`npm run bench -- ${name}\` on ${machine(part)}.</sub>`
  writeFileSync(inDocs(page), text.replace(block, (_, start, end) => `${start}\n${figures}\n${end}`))
  for (const [file, svg] of Object.entries(part.charts?.(results) ?? {})) writeFileSync(inDocs(file), svg)
}
