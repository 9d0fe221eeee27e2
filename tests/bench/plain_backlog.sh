#!/bin/bash
# One task, with no Hydra: plain_backlog.sh REPOSITORY FOLDER CHECK NAME
set -euo pipefail
repository=$1 work=$2/$4 merge=$2/$4-merge check=$3 name=$4
in_turn() { flock "$repository/.git/worktrees.lock" git -C "$repository" "$@"; }

in_turn worktree add --quiet -b "work/$name" "$work" night
cd "$work"
sleep 2
echo "$name" >"$name.txt"
git add --all && git commit --quiet --message "$name"
bash -c "$check"

exec 9>"$repository/.git/landing.lock"
flock 9
in_turn worktree add --quiet --detach "$merge" night
cd "$merge"
git merge --quiet --no-edit "work/$name"
bash -c "$check"
git update-ref refs/heads/night HEAD
cd "$repository"
in_turn worktree remove "$merge"
exec 9>&-

in_turn worktree remove "$work"
in_turn branch --quiet -D "work/$name"
