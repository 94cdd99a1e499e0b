VACUUM (SKIP_LOCKED, TRUNCATE false) lastcall_changes
