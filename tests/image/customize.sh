#!/bin/bash
# Runs inside the new image, with this folder at /tmp/image.
set -euo pipefail
cd /tmp

# A runtime with only the base module is a fifth of the size of Debian's.
javac -d /opt/garbage image/Garbage.java
jlink --add-modules java.base --no-header-files --no-man-pages --strip-java-debug-attributes --output /opt/java
apt-get purge --quiet --yes --auto-remove 'openjdk-*' ca-certificates-java

install image/postgres.sh /usr/local/bin/postgres-entrypoint
install -d -o postgres -g postgres -m 1777 /var/lib/postgresql/data

ln -sf /dev/stdout /var/log/nginx/access.log
ln -sf /dev/stderr /var/log/nginx/error.log
echo 'hello from nginx' > /var/www/html/index.html

groupadd --gid 2000 crew
useradd --uid 1000 --user-group --groups crew --create-home --shell /bin/bash app
echo 'app ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/app
install -d -o app -g app /srv/app

install -d -o app -g crew -m 2750 /srv/owned
install -o app -g crew -m 640 /etc/debian_version /srv/owned/shared
install -o root -g root -m 600 /etc/debian_version /srv/private
install -d -m 555 /srv/sealed /srv/sealed/inner
install -m 444 /etc/debian_version /srv/sealed/inner/file
tar -C /srv --numeric-owner -cf /srv/owned.tar owned

# The only repository has two packages. `greeter` needs `greeting`, and makes a user to own its files.
mkdir -p /srv/packages {greeter,greeting}/DEBIAN greeter/usr/bin greeting/usr/share
echo 'hello from a package' > greeting/usr/share/greeting
printf '#!/bin/sh\ncat /var/lib/greeter/greeting\n' | install /dev/stdin greeter/usr/bin/greeter
install /dev/stdin greeter/DEBIAN/postinst <<'END'
#!/bin/sh -e
useradd --system --user-group greeter
mkdir /var/lib/greeter
cp /usr/share/greeting /var/lib/greeter
chown -R greeter:greeter /var/lib/greeter
END
echo 'Depends: greeting' > greeter/DEBIAN/control
for name in greeter greeting; do
    printf 'Package: %s\nVersion: 1\nArchitecture: all\nMaintainer: Droveway\nDescription: For tests\n' $name >> $name/DEBIAN/control
    package=/srv/packages/$name.deb
    dpkg-deb --build $name $package >&2
    cat $name/DEBIAN/control
    printf 'Filename: ./%s.deb\nSize: %s\nSHA256: %s\n\n' $name "$(stat -c %s $package)" "$(sha256sum < $package | cut -c -64)"
done > /srv/packages/Packages
rm -f /etc/apt/sources.list.d/*
# With `copy:`, apt fetches as the user _apt, as it does over HTTP.
echo 'deb [trusted=yes] copy:/srv/packages ./' > /etc/apt/sources.list

# Every worker of every test unpacks the image, so what no test runs is left out.
rm -rf /usr/lib/*/{gconv,perl,libperl.so*} /usr/share/{perl,i18n,postgresql/*/man} /var/cache/debconf/*-old /var/lib/dpkg/*-old /var/log/{apt/*,*.log}
find /usr/lib/git-core -type f -size +1M ! -name git -delete
find /usr -name __pycache__ -prune -exec rm -r {} +
rm -f /usr/bin/{git-shell,scalar} /etc/{hostname,resolv.conf}
