// An earlier commit of this package as a contender.
import { execFileSync } from 'node:child_process'
import { mkdtempSync, rmSync, symlinkSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { pathToFileURL } from 'node:url'

const ROOT = join(import.meta.dirname, '..')

/** Builds the commit with its own script and today's dependencies. Gives its folder, which lasts as long as this process. */
export function buildCommit (commit) {
  const folder = mkdtempSync(join(tmpdir(), 'fastify-limiter-bench-'))
  process.on('exit', () => rmSync(folder, { recursive: true }))
  execFileSync('tar', ['-x', '-f', '-'], { cwd: folder, input: execFileSync('git', ['archive', commit], { cwd: ROOT, maxBuffer: Infinity }) })
  symlinkSync(join(ROOT, 'node_modules'), join(folder, 'node_modules'))
  execFileSync(process.execPath, ['scripts/build/index.js', '--noCheck'], { cwd: folder, stdio: 'inherit' })
  return folder
}

/** An entry of the package: from the folder of a `release`, or else from this checkout. */
export const importEntry = (release, entry = 'index') => import(pathToFileURL(join(release ?? ROOT, 'dist', `${entry}.mjs`)))
