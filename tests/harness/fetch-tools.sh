#!/usr/bin/env bash
# Prints the folder that holds the control plane's programs, fetching them first if need be.
#
#   ZONEGATE_TOOLS      a folder that already holds them: nothing is fetched
#   KUBERNETES_VERSION  which Kubernetes to fetch, such as 1.30.3
#   TOOLS_CACHE         where to keep what is fetched (default: .tools)
#   TOOLS_SOURCE        micromamba, mamba, conda or releases (default: the first that is present)
#   TOOLS_MIRROR        a URL that stands in for https:// before each maker's host name
set -euo pipefail

kubernetes=${KUBERNETES_VERSION:-1.34.3}
etcd=3.4.16
helm=4.2.0
prometheus=2.34.0

die() {
  echo "fetch-tools: $*" >&2
  exit 1
}

if [[ -n ${ZONEGATE_TOOLS:-} ]]; then
  [[ -d $ZONEGATE_TOOLS ]] || die "ZONEGATE_TOOLS names $ZONEGATE_TOOLS, which is not a folder"
  cd "$ZONEGATE_TOOLS" && pwd
  exit
fi

[[ $kubernetes =~ ^1\.[0-9]+\.[0-9]+$ ]] || die "KUBERNETES_VERSION is '$kubernetes': give one such as 1.30.3"
prefix=${TOOLS_CACHE:-$(cd "$(dirname "$0")/../.." && pwd)/.tools}/$kubernetes

# download ADDRESS SUMS: fetches a file into the current folder, and checks it against its maker's list.
download() {
  local base=${TOOLS_MIRROR:-https:/} file=${1##*/} expected actual
  curl --fail --silent --show-error --location --retry 3 --output "$file" "$base/$1"
  expected=$(curl --fail --silent --show-error --location --retry 3 "$base/$2" |
    awk -v file="$file" 'NF == 1 || $2 == file { print $1 }')
  actual=$(sha256sum "$file")
  [[ ${actual%% *} == "$expected" ]] || die "the checksum of $1 is ${actual%% *}, but $2 says '$expected'"
}

# unpack ADDRESS SUMS PROGRAM...
unpack() {
  local name
  download "$1" "$2"
  for name in "${@:3}"; do
    tar --extract --gzip --file "${1##*/}" --strip-components 1 --wildcards "*/$name"
  done
  rm "${1##*/}"
}

from_releases() (
  case $(uname -sm) in
    'Linux x86_64') arch=amd64 ;;
    'Linux aarch64') arch=arm64 ;;
    *) die "Kubernetes releases no servers for $(uname -sm): install micromamba, or set ZONEGATE_TOOLS" ;;
  esac
  mkdir -p "$prefix/bin"
  cd "$prefix/bin"
  for name in kube-apiserver kube-controller-manager kubectl; do
    from=dl.k8s.io/release/v$kubernetes/bin/linux/$arch/$name
    download "$from" "$from.sha256"
    chmod +x "$name"
  done
  from=github.com/etcd-io/etcd/releases/download/v$etcd
  unpack "$from/etcd-v$etcd-linux-$arch.tar.gz" "$from/SHA256SUMS" etcd
  from=github.com/prometheus/prometheus/releases/download/v$prometheus
  unpack "$from/prometheus-$prometheus.linux-$arch.tar.gz" "$from/sha256sums.txt" prometheus promtool
  from=get.helm.sh/helm-v$helm-linux-$arch.tar.gz
  unpack "$from" "$from.sha256sum" helm
)

first_present() {
  local source
  for source in micromamba mamba conda; do
    command -v "$source" && return
  done
  echo releases
}

if [[ ! -e $prefix/complete ]]; then
  source=${TOOLS_SOURCE:-$(first_present)}
  echo "Fetching Kubernetes $kubernetes, etcd, Helm and Prometheus into $prefix, with $source" >&2
  rm -rf "$prefix"
  if [[ $source == releases ]]; then
    from_releases
  else
    "$source" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
      "kubernetes-server=$kubernetes" "kubernetes-client=$kubernetes" \
      "etcd=$etcd" "kubernetes-helm=$helm" "prometheus=$prometheus" "cargo-deny=0.19.0" >&2
  fi
  touch "$prefix/complete"
fi
cd "$prefix/bin" && pwd
