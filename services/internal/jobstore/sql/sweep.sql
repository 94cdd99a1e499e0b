SELECT lastcall_sweep_turns()
