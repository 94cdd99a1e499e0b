-- $1 ids. It passes over those that are locked.
id = ANY ($1::uuid[]) AND status IN ('failed', 'cancelled') FOR NO KEY UPDATE SKIP LOCKED
