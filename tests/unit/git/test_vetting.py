from stockade.git.vetting import checks
from stockade.run import git_vetting


def test_the_watcher_asks_about_just_the_commands_that_have_a_check():
    assert set(checks.CHECKS) == git_vetting.COMMANDS
