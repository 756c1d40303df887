# Building, installing and releasing. The Makefile includes this file.

# A clean checkout of a release's tag has that version. Any other has the development version.
VERSION ?= $(shell git describe --tags --exact-match --dirty 2>/dev/null | grep -Ex 'v[0-9]+\.[0-9]+\.[0-9]+')
# The guests whose prebake program the plugin embeds.
GUESTS ?= amd64 arm64
# What dist builds for, and where it writes.
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64
DIST ?= dist
# FIPS=1 builds with Go's FIPS 140-3 module.
FIPS ?= 0

GO_RUN = CGO_ENABLED=0 go run -trimpath
RELEASE = $(GO_RUN) ./internal/release -version='$(VERSION)' -guests='$(GUESTS)' -fips='$(FIPS)'

.PHONY: build install dist demo demo-picture generate

build: ## Build the CLI and the plugin into bin/
	@$(RELEASE) -out=bin build

install: ## Put the plugin where Packer finds it
	@$(RELEASE) install

dist: ## Write the release archives and their checksums into dist/
	@$(RELEASE) -platforms='$(PLATFORMS)' -out='$(DIST)' dist

demo: ## Bake a throwaway node with Packer, and start a pod on it with no registry
	@test/demo/run

demo-picture: ## Run the demo, and record it as the README's picture
	picture=$$(test/demo/run | $(GO_RUN) ./test/demo/picture) && echo "$$picture" >docs/demo.svg

generate: ## Bring generated code and reference pages up to date
	tool=$$(test/tools/get packer-sdc) && PATH="$$tool:$$PATH" CGO_ENABLED=0 GOFLAGS="$$(go env GOFLAGS) -trimpath" go generate ./...
