// The types of dist/. Each is declared once, in dist/declarations, and the entries for `require` and `import` only
// re-export it. So a class is one type to both, and an augmentation reaches both.
import { cpSync, writeFileSync } from 'node:fs'
import { join, relative } from 'node:path'
import ts from 'typescript'

export function writeDeclarations (entries) {
  const program = ts.createProgram(entries.map(({ module }) => `build/${module}.d.ts`), { module: ts.ModuleKind.NodeNext, noLib: true, types: [] })
  const checker = program.getTypeChecker()

  for (const file of program.getSourceFiles().filter(file => !program.isSourceFileFromExternalLibrary(file))) {
    const path = relative('build', file.fileName)
    if (!path.startsWith('..')) cpSync(file.fileName, join('dist/declarations', path))
  }

  for (const { name, module } of entries) {
    const exported = checker.getExportsOfModule(checker.getSymbolAtLocation(program.getSourceFile(`build/${module}.d.ts`))).map(({ name }) => name)
    const names = exported.filter(name => name !== 'default').join(', ')
    const write = exported.includes('default') ? pluginEntry : plainEntry
    const { commonJs, esModule } = write(names, `./declarations/${module}.js`)
    writeFileSync(`dist/${name}.d.ts`, commonJs)
    writeFileSync(`dist/${name}.d.mts`, esModule)
  }
}

function plainEntry (names, declarations) {
  const text = `export { ${names} } from '${declarations}'\n`
  return { commonJs: text, esModule: text }
}

/** `import = require`, since the default import of CommonJS means one thing to node16 and another to a bundler. */
const pluginEntry = (names, declarations) => ({
  commonJs: `import _default, { ${names} } from '${declarations}'
declare function _plugin (...parameters: Parameters<typeof _default>): ReturnType<typeof _default>
declare namespace _plugin {
  export { _default as default, ${names} }
}
export = _plugin
`,
  esModule: `import _entry = require('${declarations}')
declare const _default: typeof _entry.default
export default _default
export { ${names} } from '${declarations}'
`
})
