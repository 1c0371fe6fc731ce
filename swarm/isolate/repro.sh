#!/bin/sh
# Replays request.json, which is beside this script, and saves each reply under replies/.
#   sh repro.sh [URL [TIMES [AT_ONCE]]]
# A key is read from OPENAI_API_KEY. Judge the replies with: swarm inspect replies
set -eu
cd "$(dirname "$0")"

url=${1:-http://127.0.0.1:8000}
times=${2:-@TIMES@}
at_once=${3:-@AT_ONCE@}
url=${url%/}

headers() {
    printf '@HEADERS@'
    [ -n "${OPENAI_API_KEY:-}" ] || return 0
    printf 'Authorization: Bearer %s\n' "$OPENAI_API_KEY"
    for name in @KEY_HEADERS@; do
        printf '%s: %s\n' "$name" "$OPENAI_API_KEY"
    done
}

send() {
    mkdir -p "replies/$1"
    rm -f "replies/$1/@REPLY@"
    # The key goes through a pipe, so that the list of processes does not show it.
    headers |
        curl --silent --show-error --globoff --header @- --header 'Content-Type: application/json' \
            --data-binary @request.json --output "replies/$1/@REPLY@" --write-out '%{http_code}' \
            --url "${url%/v1}/v1@ROUTE@" >"replies/$1/status"
    # Only these words are printed, since a reply may hold anything.
    ending=$(grep -aoE '"(finish_reason|status)": ?"[a-z_]+"' "replies/$1/@REPLY@" | tail -n 1)
    echo "replies/$1: HTTP $(cat "replies/$1/status") $ending"
}

sent=0
while [ "$sent" -lt "$times" ]; do
    running=
    for _ in $(seq "$at_once"); do
        sent=$((sent + 1))
        send "$sent" &
        running="$running $!"
    done
    for job in $running; do
        wait "$job"
    done
done
