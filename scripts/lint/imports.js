import { dirname, resolve } from 'node:path'
import ts from 'typescript'

/** The project's own files that a file imports, for types alone too, each with the place of the import. */
export function importsOf (path, text) {
  return ts.preProcessFile(text).importedFiles
    .filter(({ fileName }) => /^\..*\.tsx?$/.test(fileName))
    .map(({ fileName, pos }) => ({ target: resolve(dirname(path), fileName), position: pos }))
}

/** An ESLint rule that reports each import for which `findFault` gives a message. */
export const importRule = (findFault, schema) => ({
  meta: { type: 'problem', schema },
  create: context => ({
    Program () {
      for (const { target, position } of importsOf(context.filename, context.sourceCode.text)) {
        const message = findFault(context, target)
        if (message !== undefined) context.report({ message, loc: context.sourceCode.getLocFromIndex(position) })
      }
    }
  })
})
