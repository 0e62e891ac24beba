#!/usr/bin/env bash
# Builds the binary for each supported platform, into dist/.
set -euo pipefail
cd "$(dirname "$0")/.."
for platform in linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64; do
	export GOOS=${platform%/*} GOARCH=${platform#*/} CGO_ENABLED=0
	go build -trimpath -ldflags='-s -w' -o "dist/plantbus-$GOOS-$GOARCH$(go env GOEXE)" ./cmd/plantbus
done
ls -l dist
