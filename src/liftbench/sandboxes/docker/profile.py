"""What a task's image is like from the inside, and who the agent is there."""

from dataclasses import dataclass
from shlex import quote

from liftbench.core.errors import TrialError
from liftbench.core.sandbox import Platform
from liftbench.core.workspace import Workspace
from liftbench.sandboxes.docker.container import output_of
from liftbench.sandboxes.docker.engine import Engine, EngineError
from liftbench.sandboxes.docker.images import Image
from liftbench.sandboxes.layout import ENV, HOME, WORKDIR

_PLAIN_USER = "1000:1000"
_CPUS = {"amd64": "x64", "386": "ia32", "ppc64le": "ppc64"}
# Builtins alone. glibc comes last and wins: Debian's musl-tools brings the other loader too.
_PROBE = """
while read -r key id rest; do
  case $key in Uid:) uid=$id;; Gid:) gid=$id;; esac
done </proc/$$/status
libc=none named=no
for file in /lib/ld-musl-*; do [ -e "$file" ] && libc=musl; done
for file in /lib*/libc.so.6 /lib/*/libc.so.6 /usr/lib*/libc.so.6; do
  [ -e "$file" ] && [ ! -e /etc/alpine-release ] && libc=glibc
done
[ -r /etc/passwd ] && while IFS=: read -r name x id rest; do
  [ "$id" = "$uid" ] && named=yes
done </etc/passwd
echo $uid $gid $libc $named
"""
_ACTIVATE = "env -0; printf '\\0'; {{ {}\n}} >/dev/null 2>&1; env -0"
# Some agents start a login shell, and Debian's sets PATH anew.
_KEEP_PATH = (
    """[ -d /etc/profile.d ] && echo "export PATH='$PATH'" >/etc/profile.d/zz-liftbench.sh"""
)
_NAME_LOOPBACK = (
    "[ -s /etc/hosts ] || "
    r"printf '127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n' >/etc/hosts"
)


@dataclass(frozen=True)
class ImageProfile:
    platform: Platform
    user: str
    """A name or `uid:gid`, as the engine takes it. A name brings its other groups with it."""
    owner: tuple[int, int]
    preparation: str
    """What root runs in each new sandbox."""
    env: dict[str, str]


def _user(image: Image) -> str:
    if image.user:
        return image.user
    # Toolchains that were installed into root's home are closed to anyone else.
    needs_root = any(part.startswith("/root/") for part in image.env.get("PATH", "").split(":"))
    return "0:0" if needs_root else _PLAIN_USER


async def examine(
    engine: Engine, image: Image, workspace: Workspace, chosen_user: str | None
) -> ImageProfile:
    stack = workspace.stack
    as_built = workspace.for_grading or workspace.needs_root or stack
    user = "0:0" if as_built else chosen_user or _user(image)
    if stack:
        user = stack.user or stack.main.user or image.user or user
    try:
        uid, gid, libc, named = (await output_of(engine, image.id, _PROBE, user)).split()
    except EngineError as error:
        detail = f"/bin/sh does not run in the image {image.name} as {user}: {error.detail}"
        raise TrialError("sandbox_error", detail) from error
    steps = [_NAME_LOOPBACK, _KEEP_PATH]
    if named == "no":  # git and Node fail for a user without a name.
        steps.append(f"echo 'agent:x:{uid}:{gid}::{HOME}:/bin/sh' >>/etc/passwd")
        steps.append(f"echo 'agent:x:{gid}:' >>/etc/group")
    if not (workspace.for_grading or stack):
        steps.append(f"chown -hR {uid}:{gid} {quote(workspace.workdir or WORKDIR)}")
    cpu = image.platform.split("/")[1]
    platform = Platform(
        "linux",
        _CPUS.get(cpu, cpu),
        "glibc" if libc == "glibc" else "musl" if libc == "musl" else None,
    )
    env = {} if as_built else {**ENV, "LANG": image.env.get("LANG", "C.UTF-8")}
    if workspace.activate and not workspace.for_grading:
        env |= await _variables_set_by(workspace.activate, engine, image)
    return ImageProfile(platform, user, (int(uid), int(gid)), "\n".join(steps), env)


async def _variables_set_by(line: str, engine: Engine, image: Image) -> dict[str, str]:
    listing = await output_of(engine, image.id, f"bash -c {quote(_ACTIVATE.format(line))}")
    before, after = (set(part.split("\0")) for part in listing.rstrip("\0").split("\0\0"))
    changed = dict(entry.partition("=")[::2] for entry in after - before)
    return {name: value for name, value in changed.items() if name not in ("_", "SHLVL", "PS1")}
