#!/bin/sh
# system.sh PACKAGE...: installs Debian packages, and trusts the user's certificates.
set -eu
echo "::pibox {\"step\": \"Installing system packages: $*\"}"
export DEBIAN_FRONTEND=noninteractive
certificates=/usr/local/share/ca-certificates/pibox.crt
options="-o Acquire::Retries=1 -o Acquire::http::Timeout=20 -o APT::Update::Error-Mode=any"
if [ -e "$certificates" ] && [ ! -e /etc/ssl/certs/pibox.pem ]; then
    # An https mirror behind the user's authority comes before update-ca-certificates can run.
    cat "$certificates" /etc/ssl/certs/ca-certificates.crt >/tmp/apt-authorities 2>/dev/null || true
    options="$options -o Acquire::https::CaInfo=/tmp/apt-authorities"
fi
if [ "$(dpkg-query --show --showformat='${db:Status-Status}\n' -- "$@" 2>/dev/null | grep -cx installed)" != $# ]; then
    if ! apt-get $options update; then
        # A base may list a vendor's repository that is gone, or whose key has expired.
        if ! apt-get install --simulate --no-install-recommends -- "$@" >/dev/null; then
            echo '::pibox {"code": "apt-unreachable"}'
            exit 1
        fi
        echo '::pibox {"warning": "apt could not read one of the sources of the base image, and goes on with the others."}'
    fi
    # From Debian 13 on, sshd would bring all of systemd along, only to create its user.
    if echo " $* " | grep -q " openssh-server " && ! command -v systemd-sysusers >/dev/null &&
        apt-cache depends openssh-server | grep -q systemd-standalone-sysusers; then
        set -- "$@" systemd-standalone-sysusers
    fi
    apt-get $options install --yes --no-install-recommends -- "$@"
fi
if ! /usr/bin/python3 -IS -c 'import sys; sys.exit(sys.version_info < (3, 9))'; then
    echo '::pibox {"code": "old-python"}'
    exit 1
fi
case " $* " in *" ca-certificates "*) update-ca-certificates ;; esac
case " $* " in *" fd-find "*) ln -sf /usr/bin/fdfind /usr/local/bin/fd ;; esac
apt-get clean
rm -rf /var/lib/apt/lists/* /tmp/apt-authorities
rm -f /etc/ssh/ssh_host_* # every box of this image would share them
