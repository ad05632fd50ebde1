# shellcheck shell=bash
# The suite for the Python client, in tests/compat/python. See others.sh.

PYTHON_VENV=$PWD/target/venv

python_prepare() {
  [[ -x $PYTHON_VENV/bin/pip ]] || python3 -m venv "$PYTHON_VENV" || return
  "$PYTHON_VENV/bin/pip" install --quiet --disable-pip-version-check \
    --requirement tests/compat/python/requirements.txt
}

python_suite() {
  "$PYTHON_VENV/bin/python" -B -X utf8 tests/compat/python/main.py "$@"
}
