#!/bin/bash
# Runs a command without what macOS lacks: /proc, pidfd, inotify and a recent bash.
#
#   like_a_mac.sh PYTHON OLD_BASH COMMAND...
#
# psutil and ps, which have other sources on a Mac, are shown the way to the real /proc.
set -euo pipefail

if [[ $1 != --inside ]]; then
  as_root=()
  ((EUID == 0)) || as_root=(--map-root-user)
  exec unshare "${as_root[@]}" --mount "$0" --inside "$@"
fi
python=$2 old_bash=$3
shift 3

psutil=$("$python" -c 'import psutil; print(psutil.__file__)')
stage=$(mktemp -d)
mount -t tmpfs tmpfs "$stage"
mkdir "$stage/real" "$stage/self"
ln -s ../real/self/fd "$stage/self/fd" # macOS does have /dev/fd
cp /bin/ps "$stage/procps"
sed 's|^\( *PROCFS_PATH = \)"/proc"|\1"/proc/real"|' "$psutil" >"$stage/psutil.py"
cat >"$stage/ps" <<'SCRIPT'
#!/bin/sh
# Apple's -E is procps's e.
[ "$1" = -Eww ] && shift 2 && set -- axeww -o "$@"
exec /usr/bin/unshare --mount /bin/sh -c 'exec 3</proc/procps; /bin/mount -n --rbind /proc/real /proc; exec /proc/self/fd/3 "$@"' ps "$@"
SCRIPT
chmod +x "$stage/ps"

mount --rbind /proc "$stage/real"
mount --bind "$stage/psutil.py" "$psutil"
mount -t tmpfs tmpfs "${psutil%/*}/__pycache__"
mount --bind "$stage/ps" /bin/ps
mount --bind "$old_bash" /bin/bash
mount -n --move "$stage" /proc
rmdir "$stage"
exec "$python" "${0%/*}/without_calls.py" pidfd_open,inotify_init,inotify_init1 "$@"
