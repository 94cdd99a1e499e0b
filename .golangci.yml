version: "2"
linters:
  enable: [bodyclose, errorlint, forcetypeassert, gosec, misspell, nilerr, nolintlint, revive, unconvert, unparam, usestdlibvars]
  settings:
    gosec:
      excludes:
        - G204 # this project runs programs
        - G404 # math/rand makes jitter and IDs here, and no secrets
  exclusions:
    presets: [std-error-handling]
    rules:
      - path: (_test\.go|^test/)
        linters: [gosec, forcetypeassert]
      - path: _test\.go
        text: dot-imports
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
