# Sets up an image that has Python packages, after python.sh.
# shellcheck shell=sh

# Some packages ship files that are not meant to compile.
python3 -m compileall -qq -j 0 --invalidation-mode unchecked-hash /usr/local/lib/python3.13 || true
