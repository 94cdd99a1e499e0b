-- $1 the parent, $2 name, $3 the children, $4 whether they are in an order.
INSERT INTO lastcall_gathers (parent, name, children, in_order, total) VALUES ($1, $2, $3, $4, cardinality($3::uuid[]))
