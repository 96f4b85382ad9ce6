#!/bin/sh
# Boots a real systemd in the namespaces that the caller made, on a system where clwatch is installed as
# docs/lab.md says. Every mount is private to those namespaces.
set -eu
mount -t tmpfs -o mode=755 tmpfs /run
mount -t cgroup2 cgroup2 /sys/fs/cgroup
ip link set lo up

read_only() {
    mkdir -p "$2"
    mount --rbind "$1" "$2"
    mount -o remount,bind,ro "$2"
}

# The service's user cannot enter a home folder, where Python, the checkout and the toolchain may be.
read_only "$PYTHON_HOME" /run/test/python
read_only "$SITE" /run/test/site
read_only "$REPO" /run/test/repo
read_only "$TOOLCHAIN" /run/test/toolchain
mkdir /run/test/etc /run/test/work /run/test/units /run/test/none
mount -t overlay -o lowerdir=/etc,upperdir=/run/test/etc,workdir=/run/test/work overlay /etc
for folder in /var/lib /var/log /var/tmp /srv /tmp /usr/local/sbin; do
    mount -t tmpfs -o mode=755 tmpfs $folder
done
chmod 1777 /tmp /var/tmp
cd /run/test/repo

cat > /usr/local/sbin/clwatchd <<END
#!/bin/sh
export LD_LIBRARY_PATH=/run/test/python/lib PYTHONPATH=/run/test/site:$PWD/client:$PWD/daemon
exec /run/test/python/bin/$PYTHON_NAME -s -P -m clwatchd "\$@"
END
chmod 755 /usr/local/sbin/clwatchd

install -Dm644 systemd/clwatch.sysusers /etc/sysusers.d/clwatch.conf
install -Dm644 config/clwatchd.toml /etc/clwatch/clwatchd.toml
install -m644 systemd/clwatchd.service /run/test/units
systemd-sysusers /etc/sysusers.d/clwatch.conf
data=/var/lib/clwatch/.local/share/clwatch
mkdir -p $data
chown -R clwatch: /var/lib/clwatch
read_only /run/test/toolchain "$data/$(basename "$TOOLCHAIN")"
systemd-id128 new > /etc/machine-id

cd /run/test/units
for target in default sysinit basic shutdown; do
    printf '[Unit]\nDefaultDependencies=no\nWants=systemd-journald.service\n' > $target.target
done
printf '[Unit]\nDefaultDependencies=no\n' > shutdown.target
printf '[Journal]\nReadKMsg=no\nStorage=volatile\nAudit=no\n' > /etc/systemd/journald.conf
cat > systemd-journald.socket <<END
[Unit]
DefaultDependencies=no
[Socket]
ListenDatagram=/run/systemd/journal/socket
ListenStream=/run/systemd/journal/stdout
PassCredentials=yes
END
cat > systemd-journald.service <<END
[Unit]
DefaultDependencies=no
Requires=systemd-journald.socket
After=systemd-journald.socket
[Service]
Type=notify
ExecStart=/lib/systemd/systemd-journald
StandardOutput=null
END

cd /
exec env -i container=test SYSTEMD_UNIT_PATH=/run/test/units SYSTEMD_GENERATOR_PATH=/run/test/none \
    SYSTEMD_ENVIRONMENT_GENERATOR_PATH=/run/test/none \
    /lib/systemd/systemd --system --log-target=journal --show-status=no
