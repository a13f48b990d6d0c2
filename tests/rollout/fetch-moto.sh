#!/usr/bin/env bash
# Prints the path of moto's server, which stands in for CloudWatch, installing it from PyPI first if need be.
#
#   TOOLS_CACHE  where to keep it (default: .tools)
set -euo pipefail

version=5.2.7
prefix=${TOOLS_CACHE:-$(cd "$(dirname "$0")/../.." && pwd)/.tools}/moto-$version

if [[ ! -e $prefix/complete ]]; then
  echo "Installing moto $version into $prefix, which takes Python 3.10 or later with venv" >&2
  python3 -m venv --clear "$prefix"
  "$prefix/bin/pip" install --quiet --no-compile "moto[cloudwatch,iam]==$version" 'flask==3.*' 'flask-cors==6.*' >&2
  touch "$prefix/complete"
fi
echo "$prefix/bin/moto_server"
