"""The flags that send a result somewhere. A notice that fails is only a warning."""

import os
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import click

from liftbench.console.flags import Flags, flag
from liftbench.console.printing import warn
from liftbench.core.errors import LiftbenchError, missing_extra

if TYPE_CHECKING:
    from liftbench.features.notices.senders import Notice
    from liftbench.reports.gates import GateResults
    from liftbench.reports.record import RunRecord

Senders = list[tuple[str, Callable[["Notice"], None]]]
_PASSWORD = "LIFTBENCH_SMTP_PASSWORD"
_MAIL_KEYS = ("email_to", "email_from", "smtp_host", "smtp_port", "smtp_user", "smtp_password")


class NoticeFlags(Flags):
    slack_webhook: str | None = flag(
        "--slack-webhook", "--notify-slack", metavar="URL", help="Post to Slack."
    )
    discord_webhook: str | None = flag(
        "--discord-webhook", "--notify-discord", metavar="URL", help="Post to Discord."
    )
    notify: tuple[str, ...] = flag("--notify", metavar="URL", help="Any Apprise address.")
    notify_email: str | None = flag(
        "--notify-email", metavar="JSON", help="The six flags below as one object."
    )
    email_to: str | None = flag(
        "--email-to", metavar="A,B", help="Mail the result to these addresses."
    )
    email_from: str | None = flag("--email-from", metavar="ADDRESS", help="The sender.")
    smtp_host: str | None = flag("--smtp-host", metavar="HOST", help="The mail server.")
    smtp_port: int | None = flag("--smtp-port", type=click.IntRange(1, 65535), help="Default: 587.")
    smtp_user: str | None = flag("--smtp-user", metavar="NAME", help="The login.")
    smtp_password: str | None = flag("--smtp-password", help=f"Or set {_PASSWORD}.")

    def senders(self) -> Senders:
        mail = {name: getattr(self, name) for name in _MAIL_KEYS}
        webhooks = (self.slack_webhook, self.discord_webhook, self.notify)
        return [*_mail(mail, self.notify_email), *_webhooks(*webhooks)]


def _webhooks(slack: str | None, discord: str | None, others: tuple[str, ...]) -> Senders:
    if slack is None and discord is None and not others:
        return []
    from liftbench.features.notices import senders

    if any(others) and not find_spec("apprise"):
        raise missing_extra("notify", "--notify")
    found: Senders = []
    for name, url, send in (
        ("Slack", slack, senders.send_slack),
        ("Discord", discord, senders.send_discord),
        *((f"--notify address {n}", url, senders.send_apprise) for n, url in enumerate(others, 1)),
    ):
        if url is None:
            continue
        if not (url := url.strip()):  # CI gives a fork's pull request empty secrets.
            warn(f"No notice will go to {name}, as its address is empty.")
        elif send is senders.send_apprise and senders.apprise_service(url) is None:
            warn(f"No notice will go to {name}, as Apprise does not know it.")
        else:
            found.append((name, partial(send, url)))
    return found


def _mail(flags: dict[str, Any], as_json: str | None) -> Senders:
    if as_json is None and all(value is None for value in flags.values()):
        return []
    from liftbench.features.notices.senders import Mail, read_settings

    if as_json:
        flags |= {
            name: value for name, value in read_settings(as_json).items() if not flags.get(name)
        }
    flags["smtp_password"] = flags["smtp_password"] or (
        os.environ.get(_PASSWORD) if flags["smtp_user"] else None
    )
    login = ("smtp_user", "smtp_password")
    needed = (*_MAIL_KEYS[:3], *(login if any(map(flags.get, login)) else ()))
    if missing := [f"--{name.replace('_', '-')}" for name in needed if not flags[name]]:
        warn(f"No email will be sent, as it needs {' and '.join(missing)}.")
        return []
    flags["smtp_port"] = flags["smtp_port"] or 587
    to, sender, host, port, user, password = map(flags.__getitem__, _MAIL_KEYS)
    return [("email", Mail(to, sender, host, port, user, password, flags.get("use_tls")).send)]


def send_all(senders: Senders, record: "RunRecord", checks: "GateResults", exit_code: int) -> None:
    if not senders:
        return
    from liftbench.features.notices.senders import notice_of

    notice = notice_of(record, checks, exit_code)
    for name, send in senders:
        try:
            send(notice)
        except Exception as error:  # A library's own message may hold the address.
            why = error if isinstance(error, LiftbenchError) else type(error).__name__
            warn(f"The notice to {name} failed: {why}.")
        else:
            click.echo(f"Sent the notice to {name}.", err=True)
