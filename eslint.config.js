import neostandard, { resolveIgnoresFromGitignore } from 'neostandard'
import { importDirection } from './scripts/lint/import-direction.js'
import { importGraph, noImportCircle } from './scripts/lint/no-import-circle.js'

/** From the top down. `lib` stands for the files directly in it. */
const LAYERS = [
  'lib/dashboard', 'lib/compat', 'lib/testing', 'lib/opentelemetry', 'lib/sqlite', 'lib/postgres',
  'index.ts', 'lib/http', 'lib/limiter', 'lib/stores', 'lib/options', 'lib/algorithms', 'lib', 'types'
]

export default [
  ...neostandard({ ts: true, ignores: resolveIgnoresFromGitignore() }),
  {
    rules: { '@stylistic/max-len': ['error', 160] }
  },
  {
    files: ['index.ts', 'lib/**/*.{ts,tsx}', 'types/**/*.ts'],
    plugins: { local: { rules: { 'import-direction': importDirection, 'no-import-circle': noImportCircle } } },
    rules: {
      '@stylistic/max-len': ['error', 120],
      'local/import-direction': ['error', LAYERS],
      'local/no-import-circle': ['error', importGraph(import.meta.dirname)]
    }
  },
  {
    files: ['lib/{http,compat}/**/*.ts', 'lib/limiter/{api,queue}/**/*.ts'],
    rules: {
      'no-restricted-syntax': ['error', {
        selector: 'AssignmentExpression[left.type="MemberExpression"] > :function',
        message: 'Name the function first. V8 makes this one in old space, where it keeps the whole request until a full collection.'
      }]
    }
  }
]
