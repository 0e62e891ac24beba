#!/usr/bin/env bash
# Made fleet.tar.gz, once, given plantbus as built from cddb449:
#   bash make-fleet.sh PATH_TO_PLANTBUS
# It holds a centre and its site, both killed after their link was cut, and the bytes that the site had sent.
# The speed of 1500 reached the centre, and that of 1400 waits in the site's buffer. The keys guard nothing.
set -euo pipefail
plantbus=$(realpath "$1") here=$(realpath "$(dirname "$0")") work=$(mktemp -d)
cd "$work"
mkdir centre site
"$plantbus" simulate --modbus-listen 127.0.0.1:0 --ads-listen 127.0.0.1:0 >devices.yaml &
devices=$!
trap 'kill $devices ${tap:-} ${centre:-} ${site:-} 2>/dev/null; rm -r "$work"' EXIT
sleep 2
port() { sed -n "/^$1:/,\$s/^ *port: //p" devices.yaml | head -1; }
MODBUS_PORT=$(port modbus) ADS_PORT=$(port ads) HUB_URL=nats://127.0.0.1:24223
export MODBUS_PORT ADS_PORT HUB_URL
printf 'site: hq\nfleet: {}\nhistorian: {keep: 7300d, keep_rollups: 7300d}\n' >centre/plant.yaml
cat "$here/plant.yaml" - >site/plant.yaml <<'YAML'
uplink: {url: "${HUB_URL}", every: 1s}
YAML
at() { (cd "$1" && exec "$plantbus" "${@:2}"); }
up() { cd "$1" && exec "$plantbus" up --listen 127.0.0.1:0 --bus-listen 127.0.0.1:0 --console-listen 127.0.0.1:0 "${@:2}"; }
write() { at site write plc speed "$1" --as claude --execute --reason fixture; }

at centre init
at site init
at centre agent add claude >token
at site agent add claude --role operator >/dev/null
at site person add ann --role approver >/dev/null
at site uplink enrol >card.json
at centre fleet add ../card.json
date -u +%FT%TZ >since.time
up centre --hub-listen 127.0.0.1:24222 &
centre=$!
sleep 3
socat -r sent.nats TCP-LISTEN:24223,bind=127.0.0.1,reuseaddr TCP:127.0.0.1:24222 &
tap=$!
up site --allow-writes &
site=$!
sleep 3
write 1500
at site hold plc/trim --reason "held point" --as ann
sleep 12
kill $tap
sleep 1
date -u +%FT%TZ >cut.time
at centre fleet audit mill >audit.jsonl
write 1400
sleep 4
kill -KILL $centre $site
date -u +%FT%TZ >until.time
rm {centre,site}/.plantbus/config-path # they name this folder
rm -r site/.plantbus/services/{historian,scheduler,ads} # state.tar.gz has their like
tar -czf "$here/fleet.tar.gz" --owner=0 --group=0 --numeric-owner centre site card.json token sent.nats audit.jsonl ./*.time
