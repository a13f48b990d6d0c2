#!/usr/bin/env bash
# Runs all fuzz targets at once, for ten minutes or the given number of seconds. Needs cargo-fuzz and a C++ compiler.
set -euo pipefail
cd "$(dirname "$0")"
# The readers hold no unsafe code, so they need no sanitizer. Coverage flags are all that is unstable.
export RUSTC_BOOTSTRAP=1
options=(--fuzz-dir . --sanitizer none --codegen-units 16)
cargo fuzz build "${options[@]}"

runs=()
for target in path query body; do
  mkdir -p "corpus/$target"
  cargo fuzz run "${options[@]}" "$target" "corpus/$target" "seeds/$target" -- \
    -max_total_time="${1:-600}" -timeout=30 -verbosity=0 -print_final_stats=1 &
  runs+=($!)
done
failed=0
for run in "${runs[@]}"; do wait "$run" || failed=1; done
exit "$failed"
