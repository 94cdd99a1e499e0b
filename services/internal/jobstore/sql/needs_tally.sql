SELECT lastcall_needs_tally()
