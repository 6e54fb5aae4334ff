"""The flags that send a result somewhere. What goes wrong with them is only ever a warning."""

import os
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import click

from liftbench.console.options import together
from liftbench.console.outputs import warn
from liftbench.core.errors import LiftbenchError, missing_extra

if TYPE_CHECKING:
    from liftbench.reports.notices.message import Notice

Senders = list[tuple[str, Callable[["Notice"], None]]]
_PASSWORD = "LIFTBENCH_SMTP_PASSWORD"
_OF_MAIL = ("email_to", "email_from", "smtp_host", "smtp_port", "smtp_user", "smtp_password")

notice_options = together(
    click.option("--slack-webhook", "--notify-slack", metavar="URL", help="Post to Slack."),
    click.option("--discord-webhook", "--notify-discord", metavar="URL", help="Post to Discord."),
    click.option("--notify", metavar="URL", multiple=True, help="Any Apprise address."),
    click.option("--notify-email", metavar="JSON", help="The six flags below as one object."),
    click.option("--email-to", metavar="A,B", help="Mail the result to these addresses."),
    click.option("--email-from", metavar="ADDRESS", help="The sender."),
    click.option("--smtp-host", metavar="HOST", help="The mail server."),
    click.option("--smtp-port", type=click.IntRange(1, 65535), help="Default: 587."),
    click.option("--smtp-user", metavar="NAME", help="The login."),
    click.option("--smtp-password", help=f"Or set {_PASSWORD}."),
)


def take_senders(flags: dict[str, Any]) -> Senders:
    slack, discord, others = map(flags.pop, ("slack_webhook", "discord_webhook", "notify"))
    mail = {name: flags.pop(name) for name in _OF_MAIL}
    senders = _mail(mail, flags.pop("notify_email"))
    if slack is None and discord is None and not others:
        return senders
    from liftbench.reports.notices import webhooks

    if any(others) and not find_spec("apprise"):
        raise missing_extra("notify", "--notify")
    for name, url, send in (
        ("Slack", slack, webhooks.send_slack),
        ("Discord", discord, webhooks.send_discord),
        *((f"--notify address {n}", url, webhooks.send_apprise) for n, url in enumerate(others, 1)),
    ):
        if url is None:
            continue
        if not (url := url.strip()):  # CI gives a fork's pull request empty secrets.
            warn(f"No notice will go to {name}, as its address is empty.")
        elif send is webhooks.send_apprise and webhooks.apprise_service(url) is None:
            warn(f"No notice will go to {name}, as Apprise does not know it.")
        else:
            senders.append((name, partial(send, url)))
    return senders


def _mail(flags: dict[str, Any], as_json: str | None) -> Senders:
    if as_json is None and all(value is None for value in flags.values()):
        return []
    from liftbench.reports.notices.mail import Mail, read_settings

    if as_json:
        flags |= {
            name: value for name, value in read_settings(as_json).items() if not flags.get(name)
        }
    flags["smtp_password"] = flags["smtp_password"] or (
        os.environ.get(_PASSWORD) if flags["smtp_user"] else None
    )
    login = ("smtp_user", "smtp_password")
    needed = (*_OF_MAIL[:3], *(login if any(map(flags.get, login)) else ()))
    if missing := [f"--{name.replace('_', '-')}" for name in needed if not flags[name]]:
        warn(f"No email will be sent, as it needs {' and '.join(missing)}.")
        return []
    flags["smtp_port"] = flags["smtp_port"] or 587
    to, sender, host, port, user, password = map(flags.__getitem__, _OF_MAIL)
    return [("email", Mail(to, sender, host, port, user, password, flags.get("use_tls")).send)]


def send_all(senders: Senders, notice: "Notice") -> None:
    for name, send in senders:
        try:
            send(notice)
        except Exception as error:  # A library's own message may hold the address.
            why = error if isinstance(error, LiftbenchError) else type(error).__name__
            warn(f"The notice to {name} failed: {why}.")
        else:
            click.echo(f"Sent the notice to {name}.", err=True)
