ON CONFLICT (idempotency_key) WHERE idempotency_key IS NOT NULL DO NOTHING
