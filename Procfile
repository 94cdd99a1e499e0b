web: env SERVICES=api bin/lastcall
worker: env SERVICES=worker bin/lastcall
