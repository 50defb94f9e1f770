import type { FastifyReply } from 'fastify'

/** Whether `call` sends the reply. `reply.sent` cannot tell, since it stays false while an `onSend` hook runs. */
export async function sendsReply (reply: FastifyReply, call: () => unknown): Promise<boolean> {
  const { send, then } = reply
  let sending = false
  Object.assign(reply, {
    send (payload: unknown) {
      sending = true
      return send.call(reply, payload)
    },
    // A callback that returns the reply, as `reply.header()` does, would else wait for a response that waits for it.
    then: undefined
  })
  try {
    await call()
    return sending || reply.sent
  } finally {
    Object.assign(reply, { send, then })
  }
}
