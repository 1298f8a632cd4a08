# Sets up the `python` image, after base.sh.
# shellcheck shell=sh

ln -s python3 /usr/bin/python
mkdir -p /etc/ssl/certs
cat /usr/share/ca-certificates/mozilla/*.crt > /etc/ssl/certs/ca-certificates.crt
# A container's files are thrown away, so what is not compiled here would be compiled again in every task.
python3 -m compileall -q --invalidation-mode unchecked-hash /usr/lib/python3.13
