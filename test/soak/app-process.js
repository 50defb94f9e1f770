import { fork } from 'node:child_process'
import { EventEmitter, once } from 'node:events'
import { within } from './patience.js'

/** The parent's handle on one app.js. */
export class AppProcess {
  port
  /** Its end was asked for. */
  doomed = false
  #child
  #exited
  #answers = new EventEmitter()
  #questions = 0

  static async start (target, listeners) {
    const app = new AppProcess(target, listeners)
    app.port = await app.#answerTo(0, 'an app to start').catch(async error => {
      await app.kill()
      throw error
    })
    return app
  }

  constructor (target, { onAdmission, onFailure }) {
    const options = { execArgv: ['--expose-gc'], stdio: ['ignore', 'ignore', 'inherit', 'ipc'] }
    this.#child = fork(new URL('app.js', import.meta.url), [JSON.stringify(target)], options)
    this.#exited = new Promise(resolve => this.#child.on('exit', (code, signal) => resolve(signal ?? code)))
    this.#exited.then(status => this.doomed || onFailure(`an app ended by itself, with ${status}`))
    this.#child.on('message', ({ admissions = [], id, answer }) => {
      for (const admission of admissions) onAdmission({ ...admission, pid: this.#child.pid })
      if (id !== undefined) this.#answers.emit(String(id), answer)
    })
  }

  ask (question, ...details) {
    const id = ++this.#questions
    // An app that is gone shows as an answer that never comes.
    this.#child.send({ id, question, details }, () => {})
    return this.#answerTo(id, `an app to answer '${question}'`)
  }

  /** Gives what was left in it after `app.close()`. */
  async close () {
    const leftovers = await this.ask('close')
    this.doomed = true
    this.#child.disconnect()
    const status = await within(this.#exited, 'a closed app to exit by itself')
    return status === 0 ? leftovers : [...leftovers, `exit status ${status}`]
  }

  async kill () {
    this.doomed = true
    this.#child.kill('SIGKILL')
    await this.#exited
  }

  async #answerTo (id, what) {
    const [answer] = await within(once(this.#answers, String(id)), what)
    return answer
  }
}
