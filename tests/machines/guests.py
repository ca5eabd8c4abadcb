"""The guests, and what is run in each. Emulation is slow, so each gets what only it can show."""

from typing import NamedTuple

# Tests of tests/boundary, by file, that depend on the kernel, bubblewrap or the processor.
_EVERYWHERE = {
    "sandbox/test_seccomp.py": (
        "each_denial_has_its_errno",
        "strict_refuses_debugging",
        "another_abi_is_killed",
    ),
    "gateway/test_routes.py": ("an_allowed_name_resolves_and_another_fails_unseen",),
    "workspace/test_beside.py": ("on_a_terminal_the_sandbox_is_paused_and_the_user_is_asked",),
}
_ON_AMD64 = {
    "sandbox/test_limits.py": ("nor_does_it_end_when_each_child_is_smaller_than_init",),
    "sandbox/test_root.py": ("what_only_root_may_read_is_hidden",),
    "sandbox/test_promises.py": (
        "only_its_own_processes_can_be_signalled",
        "another_inspected_host_gets_only_the_placeholder",
    ),
    "sandbox/test_mounts.py": ("a_mount_that_the_host_adds_stays_outside",),
    "run/test_process.py": (
        "a_signal_reaches_its_handler[user-INT]",
        "no_process_is_left[user-True]",
    ),
    "run/test_terminal.py": ("ctrl_z_and_fg[user-]",),
    "gateway/test_routes.py": ("publish_shows_one_port_on_loopback[user-127.0.0.1]",),
    "workspace/test_protected.py": (
        "what_appears_is_quarantined_at_once_and_can_be_brought_back[user-.mcp.json]",
        "the_mounts_come_back_when_the_host_replaces_files",
    ),
    "workspace/test_copies.py": ("applying_or_discarding_settles_the_copy",),
    "workspace/test_half_done.py": ("the_reason_reaches_a_caller_that_reads_from_a_socket",),
    "workspace/test_beside.py": ("a_pull_stays_and_is_covered",),
    "workspace/test_review.py": ("nothing_changes_until_it_is_applied",),
}
_UNCONFINED = {
    "sandbox/test_seccomp.py": ("nested_allows_an_inner_sandbox_that_cannot_undo_the_outer",),
    "sandbox/test_limits.py": (
        "memory_and_processes",
        "cpus",
        "a_delegated_cgroup_serves_an_ordinary_user",
    ),
}


def _named(*groups):
    files = (each for group in groups for each in group.items())
    return tuple(f"tests/boundary/{file}::test_{name}" for file, names in files for name in names)


class Guest(NamedTuple):
    name: str
    suite: str
    arch: str
    tests: tuple[str, ...]
    systemd: bool = True  # without it, the packages are only unpacked
    upgrades: bool = False  # from the first release, before the other tests
    packages: tuple[str, ...] = ()


_COMMON = _named(_EVERYWHERE, _ON_AMD64)
GUESTS = (
    Guest("debian12", "bookworm", "amd64", (*_COMMON, *_named(_UNCONFINED)), upgrades=True),
    Guest("apparmor", "trixie", "amd64", _COMMON, packages=("apparmor", "apparmor-profiles")),
    Guest("arm64", "bookworm", "arm64", _named(_EVERYWHERE), systemd=False),
)
