// Unlike the published rules for circles, this one also follows `import type`.
import { existsSync } from 'node:fs'
import { relative } from 'node:path'
import { importRule, importsOf } from './imports.js'

function shortestChain (start, goal) {
  const chains = new Map([[start, [start]]])
  for (const [path, chain] of chains) {
    if (path === goal) return chain
    for (const { target } of existsSync(path) ? importsOf(path) : []) {
      if (!chains.has(target)) chains.set(target, [...chain, target])
    }
  }
}

export const noImportCircle = importRule(({ cwd, filename }, target) => {
  const chain = shortestChain(target, filename)
  if (chain !== undefined) return `Import circle: ${[filename, ...chain].map(path => relative(cwd, path)).join(' -> ')}`
})
