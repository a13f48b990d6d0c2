# docs/development.md describes these targets.

EVICTIONS ?= 10000

.PHONY: bench bench-docs test test-haproxy test-slow test-alerts test-install generate deny soak demo lint tools

test: tools
	cargo test --locked --workspace --no-fail-fast

test-haproxy: tools
	cargo test --locked --test replicas -- --ignored

test-slow: tools
	cargo test --locked --test proxy -- --ignored

test-alerts:
	promtool check rules deploy/helm/zonegate/files/alerts.yaml
	promtool test rules tests/deploy/alerts.yaml

test-install: tools
	cargo test --locked --test deploy install:: -- --ignored --test-threads=1

generate: tools
	GENERATE=1 cargo test --locked --test deploy generated::

deny:
	PATH="$$(tests/harness/fetch-tools.sh):$$PATH" cargo deny --locked check licenses bans sources

soak: tools
	EVICTIONS=$(EVICTIONS) SEED=$(or $(SEED),$$(date +%s)) cargo test --locked --test faults no_fault -- --nocapture

demo: tools
	cargo build --locked --workspace --bin zonegate --example demo
	@dir=$${CARGO_TARGET_DIR:-target}/debug; "$$dir/examples/demo" "$$dir/zonegate" $(if $(STAY),--stay)

bench: tools
	@PATH=$$PATH:/usr/sbin; for program in h2load nginx; do command -v $$program >/dev/null || { \
		echo "make bench needs $$program. On Debian and Ubuntu: apt-get install nghttp2-client nginx" >&2; exit 1; }; done
	cargo bench --locked --bench cluster -- $(CASES)

bench-docs:
	cp target/bench/chart.svg docs/performance.svg
	cp target/bench/results.json docs/performance.json
	sed -i -e '/^<!-- results -->/,/^<!-- end -->/{/^|/d}' -e '/^<!-- results -->/r target/bench/results.md' docs/performance.md

lint:
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	git ls-files -z '*.sh' .ci/run | xargs -0 shellcheck

tools:
	@tests/harness/fetch-tools.sh >/dev/null
