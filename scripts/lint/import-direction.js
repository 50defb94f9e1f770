// A file may import from its own layer and those below. The option lists the layers from the top down.
import { relative, sep } from 'node:path'
import { importRule } from './imports.js'

/** `lib/stores/memory/heap.ts` is in `lib/stores`, and `lib/errors.ts` in `lib`. */
function layerOf (root, path) {
  const [first, second, third] = relative(root, path).split(sep)
  return first === 'lib' && third !== undefined ? `lib/${second}` : first
}

export const importDirection = importRule(({ cwd, filename, options: [layers] }, target) => {
  const [from, to] = [filename, target].map(path => layerOf(cwd, path))
  const unlisted = [from, to].find(layer => !layers.includes(layer))
  if (unlisted !== undefined) return `${unlisted} is not among the layers in eslint.config.js.`
  if (layers.indexOf(to) < layers.indexOf(from)) return `${from} must not import from ${to}, which is above it.`
}, [{ type: 'array', items: { type: 'string' } }])
