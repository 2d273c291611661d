# Sourced by the scripts that take a session through a server on this machine's port 8470. It needs curl and jq.

# await COMMAND...
await() {
  local deadline=$((SECONDS + 300))
  until "$@" >/dev/null 2>&1; do
    [ "$SECONDS" -lt "$deadline" ] || { say "gave up on \`$*\`"; return 1; }
    sleep 0.5
  done
}

api() {
  curl --silent --show-error --fail-with-body --oauth2-bearer "$TACKROOM_TOKEN" \
    --header 'Content-Type: application/json' "$TACKROOM_SERVER/v1$1" "${@:2}"
}

# add_project LINK SOURCE: signs in, exports the token, and adds and trusts the project `shop`, as the manual does.
add_project() {
  export TACKROOM_SERVER=http://127.0.0.1:8470
  await curl --fail "$TACKROOM_SERVER/readyz"
  TACKROOM_TOKEN=$(curl --silent --show-error "$TACKROOM_SERVER/sign-in/token" --json "{\"link\": \"$1\"}" | jq -er .secret)
  export TACKROOM_TOKEN
  api /projects/shop -X PUT -d "{\"source\": \"$2\"}" | jq '{grants: .untrusted}' |
    api /projects/shop/trust -X PUT -d @- >/dev/null
}
