import subprocess


def run(*command, status=0, **options):
    """Returns what the command printed, on both streams."""
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False, **options
    )
    assert done.returncode == status, done.stdout
    return done.stdout
