// Unlike the published rules for circles, this one also follows `import type`.
import { readdirSync, readFileSync } from 'node:fs'
import { join, relative } from 'node:path'
import { importRule, importsOf } from './imports.js'

/** The rule's option: what each source file imports. As an option it is read once, and a change of it voids ESLint's cache. */
export function importGraph (root) {
  const inFolder = folder => readdirSync(join(root, folder), { recursive: true }).map(name => join(root, folder, name))
  const sources = [join(root, 'index.ts'), ...inFolder('lib'), ...inFolder('types')].filter(path => /\.tsx?$/.test(path))
  return Object.fromEntries(sources.map(path => [path, importsOf(path, readFileSync(path, 'utf8')).map(({ target }) => target)]))
}

function shortestChain (graph, start, goal) {
  const chains = new Map([[start, [start]]])
  for (const [path, chain] of chains) {
    if (path === goal) return chain
    for (const target of graph[path] ?? []) {
      if (!chains.has(target)) chains.set(target, [...chain, target])
    }
  }
}

export const noImportCircle = importRule(({ cwd, filename, options: [graph] }, target) => {
  const chain = shortestChain(graph, target, filename)
  if (chain !== undefined) return `Import circle: ${[filename, ...chain].map(path => relative(cwd, path)).join(' -> ')}`
}, [{ type: 'object' }])
