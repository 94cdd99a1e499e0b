UPDATE lastcall_actions SET phase = 'stopped' WHERE id = $1 AND phase IN ('proposed', 'underway')
