import { join, sep } from 'node:path'
import tap from 'tap'
import ts from 'typescript'
import { ROOT } from '../helpers/pages.js'

const DECLARATIONS = join(ROOT, 'dist', 'declarations')
const entries = ['index.d.mts', 'testing.d.mts'].map(name => join(ROOT, 'dist', name))
const program = ts.createProgram(entries, { module: ts.ModuleKind.NodeNext, noLib: true, types: [] })
const checker = program.getTypeChecker()

const resolved = symbol => symbol.flags & ts.SymbolFlags.Alias ? checker.getAliasedSymbol(symbol) : symbol
const isOurs = ({ declarations = [], flags }) => !(flags & ts.SymbolFlags.TypeParameter) &&
  declarations.length > 0 && declarations.every(node => node.getSourceFile().fileName.replaceAll('/', sep).startsWith(DECLARATIONS))

/** The types of ours that parameters, results and properties under `node` name. */
function * mentioned (node, inSignature = false) {
  // The compiler resolves `Type[Key]`, so nobody has to name either.
  if (ts.isIndexedAccessTypeNode(node)) return
  if (inSignature && ts.isTypeReferenceNode(node)) yield * [resolved(checker.getSymbolAtLocation(node.typeName))].filter(isOurs)
  const isSignature = ts.isFunctionLike(node) || ts.isPropertySignature(node) || ts.isPropertyDeclaration(node)
  for (const child of node.getChildren()) yield * mentioned(child, inSignature || isSignature)
}

tap.test('every type that a public signature mentions is exported', async t => {
  const exported = entries.flatMap(entry => checker.getExportsOfModule(checker.getSymbolAtLocation(program.getSourceFile(entry)))).map(resolved)
  const onFastify = program.getSourceFile(join(DECLARATIONS, 'types', 'fastify.d.ts'))
  const used = new Set([onFastify, ...exported.flatMap(({ declarations }) => declarations)].flatMap(node => [...mentioned(node)]))
  t.ok(used.size > 30)
  t.strictSame([...used].filter(symbol => !exported.includes(symbol)).map(({ name }) => name), [])
})
