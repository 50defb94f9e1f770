// What customers have bought. The limiter counts only what they spend.
import { createHash } from 'node:crypto'

// Costs are whole numbers, so money is in millionths of a dollar. Sums stay exact up to nine billion dollars.
const DOLLAR = 1_000_000
export const PRICE_PER_TOKEN = 20

export const PLANS = {
  free: { requestsPerMinute: 60, tokensPerMinute: 100_000, budget: 1 * DOLLAR },
  pro: { requestsPerMinute: 600, tokensPerMinute: 1_000_000, budget: 50 * DOLLAR }
}

export const hash = secret => createHash('sha256').update(secret).digest('hex')

/** In UTC, as the budget's calendar window is. */
const thisMonth = () => new Date().toISOString().slice(0, 7)

const TABLES_AND_SAMPLE_DATA = `
  CREATE TABLE IF NOT EXISTS organisations (id text PRIMARY KEY, plan text NOT NULL);
  CREATE TABLE IF NOT EXISTS api_keys (id text PRIMARY KEY, organisation text NOT NULL, hash text NOT NULL UNIQUE);
  CREATE TABLE IF NOT EXISTS top_ups (payment text PRIMARY KEY, organisation text NOT NULL, month text NOT NULL, amount bigint NOT NULL);
  CREATE INDEX IF NOT EXISTS top_ups_by_month ON top_ups (organisation, month);

  INSERT INTO organisations VALUES ('acme', 'free'), ('globex', 'pro') ON CONFLICT DO NOTHING;
  INSERT INTO api_keys VALUES
    ('acme-web', 'acme', '${hash('acme-web-secret')}'),
    ('acme-batch', 'acme', '${hash('acme-batch-secret')}'),
    ('globex-web', 'globex', '${hash('globex-web-secret')}')
  ON CONFLICT DO NOTHING`

export async function openAccounts ({ migrate, query }) {
  await migrate(TABLES_AND_SAMPLE_DATA)

  return {
    /** Read for each request, so a top-up or a new plan applies at once in every process. What was spent stays spent. */
    async findByKey (secret) {
      const [row] = await query(`
        SELECT k.id, k.organisation, o.plan,
          (SELECT coalesce(sum(amount), 0) FROM top_ups t WHERE t.organisation = o.id AND t.month = $2) AS topped_up
        FROM api_keys k JOIN organisations o ON o.id = k.organisation WHERE k.hash = $1`, hash(secret), thisMonth())
      if (row === undefined) return undefined
      const plan = PLANS[row.plan]
      return { ...plan, keyId: row.id, organisation: row.organisation, budget: plan.budget + Number(row.topped_up) }
    },

    exists: async organisation => (await query('SELECT id FROM organisations WHERE id = $1', organisation)).length > 0,

    /** It lasts to the end of the month. A payment that is reported twice counts once. */
    topUp: (organisation, payment, amount) =>
      query('INSERT INTO top_ups VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING RETURNING payment', payment, organisation, thisMonth(), amount),

    changePlan: (organisation, plan) => query('UPDATE organisations SET plan = $2 WHERE id = $1 RETURNING id', organisation, plan)
  }
}
