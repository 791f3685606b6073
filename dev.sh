#!/usr/bin/env bash
# Every verb sets up what it needs, in .venv/ and .dev/ inside this checkout.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
venv=$root/.venv
python=$venv/bin/python
consul_address=127.0.0.1:${CONSUL_PORT:-8500}

usage() {
    cat <<'EOF'
usage: ./dev.sh VERB [ARGS...]

  setup [EXTRAS]   install Cartwheel into .venv; every other verb does this when it needs to
  run ARGS...      cartwheel run ARGS..., on the cluster of `up` if there is one
  up [WORKERS]     start Consul, a master, workers (default 2) and the web UI in the background
  down             stop what `up` started
  wordcount-run    count the words of the docs, or of the inputs given, into results/WordCount/

  test [ARGS...]   pytest ARGS..., in parallel unless they name a file
  test --all       add the tests of fail-over, namespaces, Ray, Slurm, the browser, clouds and installs
  soak [ARGS...]   the long tests: -k simulation, resume, chaos, outputs or sanitizer picks one
  check            formatting, lint, types, the import table and the stubs
  bench [ARGS...]  compare with PySpark and a hand-written program (see --help)
  stubs            generate the gRPC stubs again

  azurite-install  install the emulator of Azure that tests use, and print its path
  consul-install   find or install Consul, and print its path
  consul-run       run Consul in the foreground, on CONSUL_PORT (default 8500)
  master-run       run a master in the foreground
  worker-run ID    run a worker in the foreground
EOF
}

find_python() {
    local name
    for name in ${PYTHON:-python3 python3.14 python3.13 python3.12 python3.11}; do
        if "$name" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$name"
            return
        fi
    done
    echo "Cartwheel needs Python 3.11 or later. Put one on PATH, or name it in PYTHON." >&2
    return 1
}

# setup [EXTRAS]: install the checkout into .venv, again whenever its build inputs change.
setup() {
    local extras=${1:-} stamp=$venv/installed wanted
    wanted=$root/$(cd "$root" && cat pyproject.toml setup.py constraints.txt engine/kernel/{*.pyx,cython/*} | cksum)
    [[ -x $python && -f $stamp && $(<"$stamp") == "$wanted $extras"* ]] && return
    echo "Setting up .venv" >&2
    if ! "$python" -m pip --version >/dev/null 2>&1; then
        local base
        base=$(find_python)
        "$base" -m venv --clear "$venv"
    fi
    # With pip, because it is the installer that the user's index settings were written for.
    (cd "$root" && "$python" -m pip install --quiet --disable-pip-version-check \
        --constraint constraints.txt --editable ".${extras:+[$extras]}") >&2 </dev/null
    echo "$wanted $extras" >"$stamp"
}

tool() { cd "$root" && exec "$python" -m "tools.$1" "${@:2}"; }
pytest() { cd "$root" && exec "$python" -P -m pytest "$@"; }
cartwheel() { exec "$python" -P -m cartwheel "$@"; }

verb=${1:-help}
shift || true
case $verb in
    setup) setup "$@" ;;
    run) setup; cartwheel run "$@" ;;
    up | down) setup; tool dev_cluster "$verb" "$@" ;;
    wordcount-run)
        setup
        (($#)) || set -- "$root/README.md" "$root"/docs/*.md
        cartwheel run "$root/plugins/wordcount.py" "$@" -o "$root/results/WordCount/" --overwrite
        ;;
    # The tests of a file stay in one process, since they share fixtures.
    test) setup dev; pytest -n auto --dist loadfile --no-loadscope-reorder "$@" ;;
    soak) setup dev; pytest -m soak --timeout=0 "$@" ;;
    check) setup dev; tool check ;;
    bench)
        setup dev,bench
        unset PYTHONDONTWRITEBYTECODE  # or Cartwheel, unlike its peers, is compiled at each start
        cd "$root" && exec "$python" -m benchmarks "$@"
        ;;
    stubs) setup dev; tool stubs ;;
    azurite-install) setup; tool azurite_install ;;
    consul-install) setup; tool consul_install ;;
    consul-run) setup; tool consul_agent "${consul_address##*:}" ;;
    master-run)
        setup
        (cartwheel init)
        cartwheel master --consul "$consul_address" "$@"
        ;;
    worker-run)
        id=${1:?usage: ./dev.sh worker-run ID}
        setup
        (cartwheel init)
        cartwheel worker --consul "$consul_address" --dir "$root/.dev/worker-$id" "${@:2}"
        ;;
    help | -h | --help) usage ;;
    *) usage >&2 && exit 2 ;;
esac
