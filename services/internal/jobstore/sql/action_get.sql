SELECT {action_columns} FROM lastcall_actions WHERE id = $1 AND phase <> 'selecting'
