VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
BUILD    = CGO_ENABLED=0 go build -trimpath -ldflags "-s -w -X github.com/lastcall/lastcall/services/app.version=$(VERSION)"
GOLANGCI ?= go run github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
NEED     = sh test/need.sh
export PATH := $(PATH):/usr/sbin

.PHONY: help run dev split build test test-binary test-library lint drill bench dist

help: ## list these targets
	@awk -F':.*## ' '/^[a-z]+:.*## /{printf "  make %-6s %s\n", $$1, $$2}' Makefile

# exec, so that a signal to make reaches the runner and not a shell.
run: build ## run the API and the worker in one process
	@$(NEED) postgres redis-server
	@exec bin/lastcall

dev: build ## run them, and rebuild and reload on each save
	@$(NEED) postgres redis-server
	@exec bin/lastcall dev

split: build ## run them as two processes under foreman
	@$(NEED) postgres redis-server foreman
	@exec bin/lastcall exec -- foreman start

build: ## write bin/lastcall
	@$(BUILD) -o bin/lastcall .

test: ## run the tests, on real servers and with the race detector
	@$(NEED) postgres redis-server cc
	@$(MAKE) --no-print-directory -j2 test-binary test-library

# Side by side, as the first mostly waits. make lint does the vetting.
test-binary:
	cd test && go test -vet=off -count=1 -timeout 30m $(ARGS) .
test-library:
	go test -vet=off -race -parallel 8 -timeout 30m $(ARGS) ./...

lint: ## run go vet and golangci-lint
	go vet ./... && $(GOLANGCI) run
	cd test && go vet ./... && $(GOLANGCI) run

drill: ## restart and break a small fleet under load, and count what is lost
	@$(NEED) postgres redis-server nginx
	cd test && go run ./drill $(ARGS)

bench: ## measure beside stock asynq and River
	@$(NEED) postgres redis-server wrk
	cd test && go run ./bench $(ARGS)

dist: ## write release archives to dist/
	@rm -rf dist
	@for os in linux darwin; do for arch in amd64 arm64; do \
		name=lastcall-$(VERSION)-$$os-$$arch; \
		GOOS=$$os GOARCH=$$arch $(BUILD) -o dist/$$name/lastcall . && \
		cp README.md .env.example dist/$$name && \
		tar -C dist -czf dist/$$name.tar.gz $$name && rm -r dist/$$name && echo dist/$$name.tar.gz || exit 1; \
	done; done
