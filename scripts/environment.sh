# Sourced from the repository's root. `set_up REQUIREMENT` installs aotxla in .venv and puts that on PATH.
# PYTHON chooses the interpreter that .venv is made from.

unset PYTHONDONTWRITEBYTECODE # modules are compiled as they are first imported, and then kept

find_python() {
  # The newest JAX needs Python 3.12, so that comes first, also where only pyenv has it.
  pyenv="${PYENV_ROOT:-$HOME/.pyenv}/versions"
  for python in python3.12 python3.13 "$pyenv"/3.1[23].*/bin/python3 python3 python3.11 python; do
    if "$python" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      echo "$python"
      return
    fi
  done
  echo "error: aotxla needs Python 3.11 or newer with its venv module; set PYTHON to one" >&2
  return 1
}

set_up() {
  if [ ! -x .venv/bin/pip ]; then
    python=${PYTHON:-$(find_python)}
    "$python" -m venv .venv
  fi
  PATH="$PWD/.venv/bin:$PATH"
  echo "Installing aotxla in .venv" >&2
  python -m pip install --quiet --disable-pip-version-check --no-compile --editable "$1"
}
