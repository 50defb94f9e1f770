-- scripts/build/lua.js writes each of these in the place of its name, which spares the script a variable for each.
return {
  -- The statuses of ../../decision.ts, and then why an operation has not run.
  FITS = 0, WAITS = 1, REFUSED = 2, LOCKING = 3, LOCKED = 4, NEVER = 5, UNREADABLE = 6, REPEAT = 7, OVERTAKEN = 8,
  -- What the mark of a mere refusal has as its charge. A client that repeats such a call may send it anew.
  NO_EFFECT = -1,
  -- The first byte of a value, and the sizes of its parts.
  FORMAT = 162, HEADER = 55, PAIR = 16, PEAK = 8, MARK = 36,
  -- The header, and a whole value: the header, a log, earlier marks, a new mark and the rest.
  LAYOUT = '<BddddI4I2I4dI4', VALUE = '<BddddI4I2I4dI4c0c0c8ddI4dc0',
  BUCKET = '<dddddd', BUCKET_BYTES = 48, LEASE = '<c8dddd', LEASE_BYTES = 40,
  -- The fields of a batch's first argument that come before its shapes' terms, and those of an owner.
  STEPS_HEADER = 7, OWNER_FIELDS = 5,
  -- A longer log is read and written in parts. The second is the first less 1, as text, which Redis takes faster.
  FIRST_READ = 1500, FIRST_READ_END = '1499',
  MARK_MS = 75000, MAX_MARKS = 512, INCARNATIONS = 2147483648, HORIZON_MS = 31557600000000
}
