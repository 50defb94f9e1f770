// The package as users get it: packed, and unpacked beside its declared dependencies alone.
import { execFile } from 'node:child_process'
import { cpSync, mkdirSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { basename, join } from 'node:path'
import { promisify } from 'node:util'
import { ROOT } from './pages.js'

const manifest = JSON.parse(readFileSync(join(ROOT, 'package.json'), 'utf8'))

/** What a user may import, such as `fastify-limiter/testing`. */
export const ENTRIES = Object.keys(manifest.exports).filter(subpath => subpath !== './package.json').map(subpath => manifest.name + subpath.slice(1))

/** The environment of a program that runs nothing of dist/ in this checkout, and that coverage would only slow down. */
export const WITHOUT_COVERAGE = { ...process.env, NODE_V8_COVERAGE: '' }

export const tool = name => join(ROOT, 'node_modules', '.bin', name)

/** Installs the tarball in a new project, which is removed when the test ends. `peers` are optional ones to add. */
export async function installPacked (t, peers = []) {
  const project = mkdtempSync(join(tmpdir(), 'fastify-limiter-'))
  t.teardown(() => rmSync(project, { recursive: true, force: true }))
  const write = (name, text) => writeFileSync(join(project, name), text)

  async function run (program, args, cwd = project) {
    const { stdout } = await promisify(execFile)(program, args, { cwd, env: WITHOUT_COVERAGE })
      .catch(error => { throw new Error(error.message + error.stdout) })
    return stdout
  }

  // From a copy without `prepare`, which npm runs even with --ignore-scripts, and which would rewrite dist under other tests.
  const source = join(project, 'source')
  cpSync(ROOT, source, { recursive: true, filter: path => !['node_modules', '.git', '.tap'].includes(basename(path)) })
  write('source/package.json', JSON.stringify({ ...manifest, scripts: {} }))
  const [packed] = JSON.parse(await run('npm', ['pack', '--json', '--offline', '--no-update-notifier', '--pack-destination', project], source))
  rmSync(source, { recursive: true })

  const tarball = join(project, packed.filename)
  const installed = join(project, 'node_modules', manifest.name)
  mkdirSync(installed, { recursive: true })
  await run('tar', ['-xzf', tarball, '--strip-components=1', '-C', installed])
  for (const name of [...Object.keys(manifest.dependencies), 'fastify', '@types/node', ...peers]) {
    mkdirSync(join(project, 'node_modules', name, '..'), { recursive: true })
    symlinkSync(join(ROOT, 'node_modules', name), join(project, 'node_modules', name))
  }
  write('package.json', '{}')

  return { project, installed, tarball, paths: packed.files.map(({ path }) => path), run, write }
}
