#!/usr/bin/env bash
# Runs the benchmarks of docs/performance.md, which takes about twenty minutes on Linux.
#
#   test/bench.sh [PEERS.json [PATTERN]]
#
# PEERS.json names other programs to measure in the same run, and may be "". PATTERN picks benchmarks.
set -euo pipefail
peers=${1:+$(realpath "$1")} pattern=${2:-.}
cd "$(dirname "$0")/.."

while read -r folder name iterations; do
	[[ $name =~ $pattern ]] || continue
	flags=()
	[ "$folder" != ./test/e2e ] || flags=(-peers "$peers")
	go test "$folder" -run '^$' -bench "^Benchmark$name\$" -benchtime "$iterations" -timeout 30m "${flags[@]}" </dev/null
done <<'LIST'
./test/e2e OneClient 30x
./test/e2e WriteMany 500x
./test/e2e LimitedRead 5000x
./test/e2e Questions 30x
./test/e2e SixteenClients 10x
./test/e2e Polling 20x
./test/e2e Subscription 20x
./test/e2e MostValues 10x
./test/e2e LargePlant 20x
./test/e2e StopInAFlood 1000x
./test/e2e Demo 30x
./test/e2e Fleet 12x
./cmd/plantbus Check 1x
./internal/audit/journal Verify 1x
./internal/history Intake 1800x
./internal/history BytesPerValue 1x
./internal/history Day 1s
./internal/history Changes 3x
./internal/history Events 1s
./internal/history Load 1s
./services/scheduler LargeShop 1s
./services/ads Read1000Tags 1s
LIST
