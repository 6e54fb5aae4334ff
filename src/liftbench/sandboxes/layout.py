"""The paths and hard limits inside a sandbox, which are the same locally and in Docker."""

WORKDIR = "/sandbox/work"
HOME = "/sandbox/home"
PREFIX = "/sandbox/installed"
ENVIRONMENT = "/sandbox/environment"
SHARED_FOLDERS = "/sandbox/kits"
ENV = {"HOME": HOME, "TMPDIR": "/tmp"}
MAX_FILE_BYTES = 4 * 2**30
THREADS_PER_PROCESS = 16
"""The kernel's limit on processes counts threads too."""
