# Adds pip to an image that has apt and Python. Debian's own package would bring libraries that pip cannot upgrade.
# shellcheck shell=sh

for wheel in /usr/share/python-wheels/pip-*.whl; do
    python3 "$wheel/pip" install --quiet --no-index --no-cache-dir --break-system-packages "$wheel"
done
