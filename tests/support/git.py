"""A git repository that owes nothing to the developer's own settings."""

import os
import subprocess


def commit_all(folder):
    """Returns the commit."""

    def git(*words):
        environment = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        author = ("-c", "user.name=Test", "-c", "user.email=test@example.org")
        return subprocess.check_output(["git", *author, *words], cwd=folder, env=environment, text=True)

    git("init", "--quiet")
    git("add", "--all")
    git("commit", "--quiet", "--message", "Save")
    return git("rev-parse", "HEAD").strip()
