-- As in replace.sql. A job that was given no time is due at its creation.
ON CONFLICT (unique_key) WHERE unique_key IS NOT NULL DO UPDATE
SET payload = excluded.payload, payload_bytes = excluded.payload_bytes, headers = excluded.headers,
    run_at = CASE excluded.run_at WHEN excluded.created_at THEN least(j.run_at, excluded.run_at) ELSE excluded.run_at END
WHERE j.type = excluded.type
