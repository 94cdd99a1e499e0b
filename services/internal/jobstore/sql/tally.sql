SELECT * FROM lastcall_tally()
