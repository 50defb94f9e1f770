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
    // A reply is thenable. Awaiting a callback that returns it, as `reply.header()` does, would deadlock.
    then: undefined
  })
  try {
    await call()
    return sending || reply.sent
  } finally {
    Object.assign(reply, { send, then })
  }
}
