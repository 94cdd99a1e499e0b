SELECT lastcall_cancel_children()
