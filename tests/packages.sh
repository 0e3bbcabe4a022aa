#!/usr/bin/env bash
# Installs the Debian packages that some tests need. Where it may not, it names them, and those tests skip.
set -euo pipefail
required_packages=(chromium chromium-driver libenki-dev g++ gcc-avr avr-libc libsimavr-dev avrdude arduino-core-avr aseba libusb-1.0-0)
missing=()
for name in "${required_packages[@]}"; do
    dpkg -s "$name" >/dev/null 2>&1 || missing+=("$name")
done
[ ${#missing[@]} = 0 ] && exit
sudo=$([ "$(id -u)" = 0 ] || echo "sudo --non-interactive")
if ! { $sudo apt-get update -qq &&
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"; }; then
    echo "Could not install ${missing[*]}. The tests that need them will be skipped." >&2
    [ -z "${CI:-}" ]
fi
