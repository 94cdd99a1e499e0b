VACUUM (SKIP_LOCKED, TRUNCATE false) lastcall_turns, lastcall_waits, lastcall_keys, lastcall_holds, lastcall_starts
