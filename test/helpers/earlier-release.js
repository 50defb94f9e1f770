// The limiter as an earlier commit had it, taken from git. It needs the full history, which a shallow clone lacks.
import { execFileSync } from 'node:child_process'
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { pathToFileURL } from 'node:url'
import ts from 'typescript'
import { ROOT } from './pages.js'

const compilerOptions = { target: 'es2023', module: 'esnext', rewriteRelativeImportExtensions: true, verbatimModuleSyntax: true }

/** Gives the exports of that commit's index.ts. */
export async function importCommit (commit) {
  // Inside the package, so that its dependencies resolve.
  mkdirSync(join(ROOT, '.tap'), { recursive: true })
  const folder = mkdtempSync(join(ROOT, '.tap', 'release-'))
  try {
    const archive = execFileSync('git', ['archive', commit, 'package.json', 'index.ts', 'lib', 'types'], { cwd: ROOT, maxBuffer: Infinity })
    execFileSync('tar', ['-x', '-f', '-'], { cwd: folder, input: archive })
    for (const file of readdirSync(folder, { recursive: true }).filter(file => file.endsWith('.ts'))) {
      const { outputText } = ts.transpileModule(readFileSync(join(folder, file), 'utf8'), { fileName: file, compilerOptions })
      writeFileSync(join(folder, file.replace(/ts$/, 'js')), outputText)
    }
    return await import(pathToFileURL(join(folder, 'index.js')))
  } finally {
    rmSync(folder, { recursive: true })
  }
}
