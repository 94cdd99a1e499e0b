version: "2"
linters:
  enable: [bodyclose, errorlint, forcetypeassert, gosec, misspell, nilerr, nolintlint, revive, unconvert, unparam, usestdlibvars]
  settings:
    gosec:
      excludes: [G204] # this project runs programs
  exclusions:
    presets: [std-error-handling]
    rules:
      - path: (_test\.go|^test/)
        linters: [gosec]
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
