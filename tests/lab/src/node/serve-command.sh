#!/bin/bash
# Runs one command for remote.rs, whose connection is the standard input and output.
read -r count
mapfile -d '' -n "$count" line
{ errors=$("${line[@]}" 2>&1 >&3 3>&-); status=$?; } 3>&1
# Unread input is drained, because closing the connection with some left would reset it.
cat > /dev/null
LC_ALL=C
printf '%s\n%d errors=%d' "$errors" "$status" "${#errors}"
