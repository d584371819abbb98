import subprocess


def git(folder, *args, text=True):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    output = subprocess.check_output(["git", *identity, *args], cwd=folder, text=text)
    return output.strip() if text else output


def commit_all(folder, message="test"):
    git(folder, "init", "-q")
    git(folder, "add", "-A")
    git(folder, "commit", "--allow-empty", "-qm", message)
    return git(folder, "rev-parse", "HEAD")
