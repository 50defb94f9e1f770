// How to read the LLM's answers. Adapt this file to your provider.

/** A guess, until the upstream has reported its own count. */
export const tokensIn = text => Math.ceil(text.length / 4)

/** Each server-sent event is `{ text }` with one token, but the last, which is `{ totalTokens }` with the prompt's too. */
export async function * eventsOf (response) {
  let unfinished = ''
  for await (const chunk of response.body.pipeThrough(new TextDecoderStream())) {
    const events = (unfinished + chunk).split('\n\n')
    unfinished = events.pop()
    for (const event of events) yield JSON.parse(event.slice('data:'.length))
  }
}

/** Retry-After is seconds or a date. Whatever it says, wait for a second at least, and an hour at most. */
export function retryAfterMs (response) {
  const header = response.headers.get('retry-after') ?? ''
  const milliseconds = /^\d+$/.test(header) ? Number(header) * 1000 : Date.parse(header) - Date.now()
  return Math.min(Math.max(milliseconds || 0, 1000), 3_600_000)
}
