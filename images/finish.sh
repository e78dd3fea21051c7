#!/bin/sh
# The image's last step.
set -eu
# npm's global settings, with installs going to the home volume. The user's own ~/.npmrc takes priority.
node=$(readlink -f "$(command -v node)")
{ cat "${node%/bin/*}/etc/npmrc" 2>/dev/null || true; printf '\nprefix=/home/developer/.local\n'; } >/opt/pibox/npmrc
# A change of mode would copy every tool into this layer.
chmod 755 /opt/pibox
find /opt/pibox -mindepth 1 -maxdepth 1 ! -name tools -exec chmod -R u=rwX,go=rX {} +
chmod 755 /opt/pibox/bin/*
/usr/bin/python3 -IS -m compileall -q --invalidation-mode unchecked-hash /opt/pibox/lib

/usr/bin/python3 -IS -c 'import sys; sys.path.append("/opt/pibox/lib")
from pibox_entry import manifest, programs
programs.write_programs(manifest.read_manifest(manifest.IMAGE_MANIFEST), "/usr/local/bin")'

# /etc/profile resets PATH. This runs before the other profile scripts, which may then add to it.
/usr/bin/python3 -IS -c 'import os, shlex; print("export PATH=" + shlex.quote(os.environ["PATH"]))' \
    >/etc/profile.d/00-pibox.sh

# Plain ssh reads the sidecar after the user's own ~/.ssh/config, which pibox never writes. So do scp, rsync and git.
mv /etc/ssh/ssh_config /etc/ssh/ssh_config.debian
printf '\nMatch all\nInclude /dev/shm/pibox/ssh-seal\n' >>/etc/ssh/ssh_config.debian
echo 'Include /home/developer/.ssh-local/config' >/etc/ssh/ssh_config
ln -sf /opt/pibox/bin/dssh /opt/pibox/bin/dscp /opt/pibox/bin/link-playwright-browser /usr/local/bin/
mkdir -m 755 /opt/pibox/shims
for name in corepack npm pnpm pnpx yarn yarnpkg; do ln -s ../bin/package-manager "/opt/pibox/shims/$name"; done
if [ -d /etc/chromium.d ]; then # its own sandbox needs user namespaces, which a box does not have
    cat >/etc/chromium.d/pibox <<'END'
export CHROMIUM_FLAGS="$CHROMIUM_FLAGS --no-sandbox"
[ -n "${DISPLAY:-}" ] || CHROMIUM_FLAGS="$CHROMIUM_FLAGS --headless"
END
fi
for name in xdg-open xclip notify-send; do ln -sf /opt/pibox/bin/open-url "/usr/local/bin/$name"; done
mkdir -p /run/sshd /run/pibox/relay
if [ -e /opt/pibox/tools-bin/docker-compose ]; then # for box.docker
    mkdir -p /usr/local/lib/docker/cli-plugins
    ln -sf /opt/pibox/tools-bin/docker-compose /usr/local/lib/docker/cli-plugins/
    ln -sf /run/pibox/docker/docker.sock /run/docker.sock
fi
if [ ! -e /.cargo ]; then # cargo takes a mirror only from a file, and looks for one in every folder up to /
    mkdir -m 755 /.cargo && ln -s /dev/shm/pibox/cargo.toml /.cargo/config.toml
fi
chmod 1777 /run/pibox/relay # Podman gives a new volume the mode of the first folder that it covers

git config --file /etc/gitconfig --add include.path /dev/shm/pibox/gitconfig # every git reads it: see GIT_CONFIG_SYSTEM
# `git init` would fail to copy these into the read-only hooks. The git on PATH may not be Debian's.
rm -f /usr/share/git-core/templates/hooks/*.sample "$(git --exec-path)"/../../share/git-core/templates/hooks/*.sample
# For a repository that uses Git LFS and lacks its hook. The hooks that only a server runs are left out.
mkdir -m 755 /opt/pibox/git-hooks
git config --file /opt/pibox/git-hooks/config core.hooksPath /opt/pibox/git-hooks
for hook in applypatch-msg commit-msg prepare-commit-msg reference-transaction pre-applypatch pre-auto-gc pre-commit \
    pre-merge-commit pre-push pre-rebase post-applypatch post-checkout post-commit post-index-change post-merge post-rewrite; do
    ln -s ../bin/git-hook "/opt/pibox/git-hooks/$hook"
done
# Before whatever image.run has put there, which then wins.
{ echo 'source-file /opt/pibox/tmux.conf'; [ ! -f /etc/tmux.conf ] || cat /etc/tmux.conf; } >/etc/tmux.conf.new
mv /etc/tmux.conf.new /etc/tmux.conf

# The entrypoint puts the host's ids here. This entry serves a start that is not root.
grep -q '^developer:' /etc/passwd || sed -i '1i developer:x:1000:1000::/home/developer:/bin/bash' /etc/passwd
mkdir -p /home/developer
chown 1000:1000 /home/developer

# In a box the volume covers the image's home, so verify reads what was there from this list.
find /home/developer -mindepth 1 -maxdepth 1 | sort >/opt/pibox/baked-in-home
rm "$0"
