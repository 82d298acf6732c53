CREATE TABLE handsoff_records (
  id      text PRIMARY KEY,
  -- The order of commits, which readers page and follow by.
  arrival bigint GENERATED ALWAYS AS IDENTITY UNIQUE,
  time    timestamptz NOT NULL,
  cluster text NOT NULL,
  stream  text NOT NULL,
  seq     bigint NOT NULL,
  type    text NOT NULL,
  -- Not jsonb, which refuses \u0000: one such record would stop the sink for good.
  record  json NOT NULL
);
CREATE INDEX handsoff_records_time ON handsoff_records (time);
