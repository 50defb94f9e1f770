// The JavaScript of dist/. Rollup, since it leaves `const`, classes and their names as they were written.
import { copyFileSync, readFileSync, writeFileSync } from 'node:fs'
import { relative, resolve } from 'node:path'
import { fileURLToPath } from 'node:url'
import { transform } from 'esbuild'
import { rollup } from 'rollup'

const isTypeBox = specifier => /^typebox($|\/)/.test(specifier)

/** TypeBox is an ES module only, so CommonJS cannot leave it to `require`. Every other package stays outside. */
const bundleOnlyTypeBox = {
  name: 'bundle-only-typebox',
  resolveId (specifier, importer) {
    if (importer === undefined || specifier.startsWith('.')) return null
    return isTypeBox(specifier) ? fileURLToPath(import.meta.resolve(specifier)) : false
  }
}

/** The keywords that `validate` leaves to TypeBox. lib/schema.ts builds no others, but for those of objects and lists. */
const KEYWORDS = ['Type', 'Enum', 'Minimum', 'ExclusiveMinimum', 'Maximum', 'MaxItems', 'Pattern']

/** TypeBox's checker knows all of JSON Schema. Where its tests for other keywords are `false`, Rollup drops their code. */
const onlyOurKeywords = {
  name: 'only-our-keywords',
  transform (code, path) {
    if (!/typebox.build.schema.engine.(schema|_stack)\.mjs$/.test(path)) return null
    const ours = (test, keyword) => KEYWORDS.includes(keyword) || keyword.startsWith('Schema') ? test : 'false'
    return { code: code.replace(/Schema\.Is(\w+)\(schema\)/g, ours), map: { mappings: '' } }
  }
}

/**
 * The ways into code that an app in memory, with no queue, never runs. What the main entry reaches only through them
 * goes into on-demand.js, which loads when it is first used. So other files may use them only inside functions.
 */
const ON_DEMAND = [
  /stores.redis.(?!redis-store)/,
  /stores.backend.(?!backend-store)/,
  /stores.link./,
  /limiter.queue.(queues|shadow)/,
  /limiter.overrides./,
  /limiter.adaptive./,
  /options.hints/
]

/** Files that the main entry does not reach are left to Rollup, which puts them with the entries that do. */
function chunksOf (build) {
  const importsOf = new Map(build.cache.modules.map(({ id, resolvedIds }) => [id, Object.values(resolvedIds).map(({ id }) => id)]))
  function reachable (isPassable) {
    const found = new Set([resolve('build/index.js')])
    for (const each of found) importsOf.get(each)?.filter(isPassable).forEach(next => found.add(next))
    return found
  }
  const core = reachable(next => !ON_DEMAND.some(pattern => pattern.test(relative('.', next))))
  const all = reachable(() => true)
  return path => core.has(path) ? 'core' : all.has(path) ? 'on-demand' : undefined
}

/**
 * Rollup would require on-demand.js at once. Here core.js gets a stand-in for it, which the other entries share.
 * It is handed core.js's exports, since a late `require` would give it a second copy after `jest.resetModules()`.
 * No line moves, so the source maps hold.
 */
const loadOnDemand = {
  name: 'load-on-demand',
  renderChunk (code, { name }) {
    const required = file => new RegExp(`^(?:const (\\S+) = )?require\\('./${file}'\\);$`, 'm')
    if (name === 'on-demand') {
      const opened = code.replace(required('core.js'), 'module.exports = $1 => { const exports = {};')
      return { code: `${opened}\nreturn exports }`, map: null }
    }
    const [line, variable] = required('on-demand.js').exec(code) ?? []
    if (variable === undefined) return line && { code: code.replace(line, ''), map: null }
    if (name !== 'core') return { code: code.replace(line, () => `const ${variable} = require('./core.js').onDemand;`), map: null }
    const standIn = `let loadedOnDemand, ${variable} = exports.onDemand = new Proxy({}, {
      get: (_, name) => (${variable} = loadedOnDemand ??= require('./on-demand.js')(exports))[name]
    })`
    return { code: `${code.replace(line, '')}\n${standIn}`, map: null }
  }
}

/** Node reads every comment at each start. They remain in the source maps. */
const withoutComments = {
  name: 'without-comments',
  renderChunk: code => transform(code, { sourcemap: true })
}

/** TypeBox's files stay out of the source maps, and so out of the coverage. */
const mapToTypeScript = {
  name: 'map-to-typescript',
  load: path => ({ code: readFileSync(path, 'utf8'), map: path.endsWith('.js') ? readFileSync(`${path}.map`, 'utf8') : { mappings: '' } })
}

export async function bundle (entries) {
  const build = await rollup({
    input: Object.fromEntries(entries.map(({ name, module }) => [name, `build/${module}.js`])),
    plugins: [bundleOnlyTypeBox, onlyOurKeywords, mapToTypeScript, loadOnDemand, withoutComments],
    preserveEntrySignatures: 'strict',
    // TypeBox does not declare that its files are free of side effects.
    treeshake: { moduleSideEffects: path => !path.endsWith('.mjs') },
    onwarn (warning) {
      if (!warning.code.startsWith('CIRCULAR_')) throw new Error(warning.message)
    }
  })
  const { output } = await build.write({
    dir: 'dist',
    format: 'cjs',
    exports: 'named',
    esModule: false,
    generatedCode: { preset: 'es2015', symbols: false },
    sourcemap: true,
    manualChunks: chunksOf(build),
    chunkFileNames: '[name].js',
    hoistTransitiveImports: false,
    minifyInternalExports: false,
    // `require` gives the plugin itself, with the other exports on it.
    outro: chunk => chunk.isEntry && chunk.exports.includes('default') ? 'module.exports = Object.assign(exports.default, exports);' : ''
  })
  for (const chunk of output.filter(({ isEntry }) => isEntry)) writeFileSync(`dist/${chunk.name}.mjs`, esModuleOf(chunk))
  copyFileSync(new URL('../license', import.meta.resolve('typebox')), 'dist/typebox.LICENSE')
}

function esModuleOf ({ fileName, exports }) {
  return [
    `import entry from './${fileName}'`,
    `export const { ${exports.filter(name => name !== 'default').join(', ')} } = entry`,
    exports.includes('default') ? 'export default entry\n' : ''
  ].join('\n')
}
