// The one thing that pg lacks: several statements with bound values in one round trip.
import type pg from 'pg'

export type Pool = pg.Pool & { readonly Client: typeof pg.Client & { Query: typeof pg.Query } }

/** Its text and its values. Values are always bound, since logs and traces show the text, and keys may be secrets. */
export type Statement = [text: string, ...values: string[]]

/** Gives the first field of the last row as it came, past the app's type parsers. */
export function roundTrip (pool: Pool, client: pg.PoolClient, statements: Statement[]): Promise<string | undefined> {
  return new Promise((resolve, reject) => {
    let answer: string | undefined
    const text = statements.map(([text]) => text).join(';')
    // pg's own Query with other methods, since tracers know that class, and a client in pipeline mode takes no other.
    client.query(Object.assign(new pool.Client.Query(text, error => error ? reject(error) : resolve(answer)), {
      requiresPreparation: () => true,
      prepare (connection: Record<string, (message?: object) => void>) {
        for (const [text, ...values] of statements) {
          connection.parse({ text })
          connection.bind({ values })
          connection.execute()
        }
        connection.sync()
      },
      handleDataRow (row: { fields: string[] }) {
        answer = row.fields[0]
      }
    }))
  })
}
