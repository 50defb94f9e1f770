// The JavaScript of dist/. Rollup, since it leaves `const`, classes and their names as they were written.
import { copyFileSync, readFileSync, writeFileSync } from 'node:fs'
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
const KEYWORDS = ['Type', 'Enum', 'Minimum', 'ExclusiveMinimum', 'Maximum', 'MaxItems', 'Pattern', 'AnyOf', 'Refine']

/** TypeBox's checker knows all of JSON Schema. Where its tests for other keywords are `false`, Rollup drops their code. */
const onlyOurKeywords = {
  name: 'only-our-keywords',
  transform (code, path) {
    if (!/typebox.build.schema.engine.(schema|_stack)\.mjs$/.test(path)) return null
    const ours = (test, keyword) => KEYWORDS.includes(keyword) || keyword.startsWith('Schema') ? test : 'false'
    return { code: code.replace(/Schema\.Is(\w+)\(schema\)/g, ours), map: { mappings: '' } }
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
    plugins: [bundleOnlyTypeBox, onlyOurKeywords, mapToTypeScript, withoutComments],
    preserveEntrySignatures: 'strict',
    // TypeBox does not declare that its files are free of side effects.
    treeshake: { moduleSideEffects: path => !path.endsWith('.mjs') },
    onwarn (warning) {
      if (warning.code !== 'CIRCULAR_DEPENDENCY') throw new Error(warning.message)
    }
  })
  const { output } = await build.write({
    dir: 'dist',
    format: 'cjs',
    exports: 'named',
    esModule: false,
    generatedCode: { preset: 'es2015', symbols: false },
    sourcemap: true,
    // All that the main entry uses is one file, which the other entries share.
    manualChunks: { core: ['build/index.js'] },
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
