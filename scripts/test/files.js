import { existsSync, readdirSync, statSync } from 'node:fs'
import { join, relative } from 'node:path'

/** Where the long files are. They start first, so that none runs alone at the end. `--slowest` finds them. */
const STARTED_FIRST = ['simulation', 'soak', 'package', 'stores/faults', 'dashboard', 'examples', 'docs', 'types', 'sql', 'stores', 'limiter', 'adaptive']

function rank (file) {
  const index = STARTED_FIRST.findIndex(folder => file.startsWith(`test/${folder}/`))
  return index === -1 ? STARTED_FIRST.length : index
}

const filesAt = path => statSync(path).isDirectory() ? readdirSync(path, { recursive: true }).map(name => join(path, name)) : [path]

/** The test files at or under the paths, in the order in which to start them. */
export function findTestFiles (paths) {
  const files = paths.filter(existsSync).flatMap(filesAt).filter(file => file.endsWith('.test.js')).map(file => relative('.', file))
  return [...new Set(files)].sort().sort((one, other) => rank(one) - rank(other))
}
