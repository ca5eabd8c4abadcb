"""Stops a checkout of paths inside before it meets a file that it cannot replace.

Unlike a switch, `git checkout TREE -- .` checks nothing first. The one program that it runs before
it writes is the file monitor. That setting makes each `git status` write the index, so it stands in
a comment, which the watcher lifts only while a checkout runs.
"""

COMMANDS = {"checkout", "restore"}
SWITCH, OFF, ON = "/run/stockade/git-checks", b"#", b" "
_CHECK = "/run/stockade/git-check"
_SCRIPT = rb"""# PID git ARGUMENTS...: ends that git if it would have to replace a read-only file.
pid=$1 source= ended= staged= tree= kinds=a
shift 2
while :; do
  case $1 in
    -[cC] | --git-dir | --work-tree | --namespace | --config-env) shift 2 ;;
    -*) shift ;;
    *) break ;;
  esac
done
command=$1
case $command in checkout) ;; restore) kinds=AMDT ;; *) exit ;; esac
shift
left=$#
while [ $left -gt 0 ]; do  # it leaves the paths as the arguments
  word=$1 left=$((left - 1))
  shift
  [ "$ended" ] || case $word in -S* | -[Wq]*S* | --staged) staged=1 ;; esac
  [ "$ended" ] || case $word in -W* | -[Sq]*W* | --worktree) tree=1 ;; esac
  case $ended$command:$word in
    1*) set -- "$@" "$word" ;;
    *:--) ended=1 ;;
    *:-p | *:--patch | checkout:-[bB]* | checkout:-[!-]*[bB] | checkout:--orphan*) exit ;;
    *:--pathspec-from-file*) set -- "$@" :/ ;;
    restore:--source=*) source=${word#*=} ;;
    restore:--source | restore:-s | restore:-[SWq]*s) source=$1 left=$((left - 1)); shift ;;
    restore:-s*) source=${word#-s} ;;
    *:-?*) ;;
    checkout:*) [ "$source" ] && set -- "$@" "$word" || source=$word ;;
    *) set -- "$@" "$word" ;;
  esac
done
if [ "$staged" ]; then
  [ "$tree" ] || exit
  source=${source:-HEAD}
fi
[ "$source" ] && [ $# -gt 0 ] || exit
case $source in
  -) source=@{-1} ;;
  *...*) ours=${source%%...*} theirs=${source#*...}
    source=$(git merge-base "${ours:-HEAD}" "${theirs:-HEAD}") ;;
esac
git -c core.fsmonitor= -C "./$GIT_PREFIX" diff-index --cached -z --name-only --diff-filter=$kinds \
  "$source" -- "$@" 2>/dev/null |
  git -c core.fsmonitor= check-attr --stdin -z filter | tr '\0' '\n' |
  while read -r file && read -r _ && read -r filter; do
    if [ "$filter" = stockade ] && [ -e "$file" ] && [ ! -w "$file" ]; then
      echo "stockade: $file is protected, so no file was restored;" \
        "to leave it out, add ':(top,exclude)$file'" >&2
      kill "$pid"
    fi
  done
"""
# Its answer says that any file may have changed.
_MONITOR = rf"xargs -0 sh {_CHECK} $PPID </proc/$PPID/cmdline; printf '0\\0/\\0'; :"
FILES = {_CHECK: _SCRIPT, SWITCH: OFF + f'[core] fsmonitor = "{_MONITOR}"\n'.encode()}
