"""A run's result as a short notice, sent by SMTP, to Slack or Discord, or through Apprise."""

import html
import smtplib
import ssl
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from typing import Any

import httpx2
from pydantic import AliasChoices, BaseModel, Field, ValidationError

from liftbench.core.errors import LiftbenchError, UsageError, describe
from liftbench.core.text import count, printable
from liftbench.reports.gates import GateResults
from liftbench.reports.layout import listed
from liftbench.reports.markdown import escape, without_mentions
from liftbench.reports.regressions import count_sentence, leading_decision, noise_sentence
from liftbench.reports.report import Report
from liftbench.reports.warnings import warnings_of
from liftbench.reports.wording import headlines, money

_MAX_LINE = 500
_SMTP_SECONDS = 30
_IMPLICIT_TLS_PORT = 465
_MAX_SUBJECT, _MAX_BODY = 200, 100_000
WEBHOOK_SECONDS = 10
_SLACK_TEXT = 4000
"""Slack splits a longer text into several messages."""
_DISCORD_TITLE, _DISCORD_DESCRIPTION = 256, 4096
_GREEN, _RED = 0x2E7D32, 0xC62828


@dataclass(frozen=True)
class Notice:
    title: str
    lines: tuple[str, ...]
    """The most important come first."""
    is_good: bool

    def body(self, limit: int, escape: Callable[[str], str]) -> str:
        """The notice's lines, escaped: as many whole ones as fit in `limit`."""
        kept: list[str] = []
        room = limit - len("\n…")
        for line in self.lines:
            line = fit(line, min(_MAX_LINE, room if not kept else _MAX_LINE), escape)
            if (room := room - _size(line) - bool(kept)) < 0:
                return "\n".join([*kept, "…"])
            kept.append(line)
        return "\n".join(kept)


def fit(text: str, limit: int, escape: Callable[[str], str]) -> str:
    """The text on one line, escaped and cut to `limit`.

    It is cut before it is escaped, so that no escape sequence is cut in half.
    """
    line = " ".join(printable(text).split())
    if _size(escape(line)) <= limit:
        return escape(line)
    line = line[:limit]
    while line and (over := _size(escape(line)) + 1 - limit) > 0:
        line = line[: -max(1, over // 8)]
    return escape(line) + "…"


def _size(text: str) -> int:
    """The length in UTF-16 code units, since some services count an emoji as two."""
    return len(text.encode("utf-16-le")) // 2


def notice_of(report: Report, checks: GateResults, exit_code: int) -> Notice:
    changes = checks.changes.arms if checks.changes else ()
    regressed = sum(len(change.regressions) for change in changes)
    hurts = any(each.in_scope().verdict == "hurts" for each in report.comparisons)
    decision = leading_decision(report, checks.changes)
    if exit_code not in (0, 1):
        state = "the run is incomplete or cannot be trusted"
    elif regressed:
        state = f"Regression Alert: {count(regressed, 'task')} regressed"
    elif not checks.passed:
        state = "a gate failed"
    elif changes:
        improved = sum(len(change.improvements) for change in changes)
        state = f"No Regressions: {count(improved, 'improvement')}"
    else:
        state = "an arm hurts" if hurts else "" if decision else "the run has ended"
    news = "; ".join(filter(None, [decision.claim if decision else "", state]))
    title = f"liftbench: {news} ({report.run.metadata['benchmark']})"
    lines = (*[str(decision)] * bool(decision), *_lines(report, checks))
    return Notice(title, lines, not (exit_code or regressed or hurts))


def _lines(report: Report, checks: GateResults) -> Iterator[str]:
    yield from (str(outcome) for outcome in checks.outcomes if not outcome.passed)
    said = headlines(report)
    yield from said[:3]
    yield f"Run {report.run.id}. Spent: {money(report.run.spent_usd)}."
    for change in checks.changes.arms if checks.changes else ():
        yield f"{count_sentence(change)} {noise_sentence(change)}"
        for kind, tasks in (("Regressed", change.regressions), ("Improved", change.improvements)):
            if tasks:
                yield f"{kind}: {listed(list(tasks))}"
    yield from said[3:]
    differences = checks.changes.warnings if checks.changes else ()
    yield from (f"Warning: {each}" for each in (*warnings_of(report), *differences))


class _Settings(BaseModel, extra="forbid"):
    """The JSON of --notify-email. mcpbr's code and its manual name the addresses differently."""

    email_to: str | list[str] = Field("", validation_alias=AliasChoices("to_email", "to_addrs"))
    email_from: str = Field("", validation_alias=AliasChoices("from_email", "from_addr"))
    smtp_host: str = ""
    smtp_port: int = Field(587, ge=1, le=65535)
    smtp_user: str | None = None
    smtp_password: str | None = None
    use_tls: bool | None = None


def read_settings(text: str) -> dict[str, Any]:
    """Reads --notify-email into values that are keyed like the separate flags."""
    try:
        given = _Settings.model_validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]  # The error's own text would show the password.
        place = "".join(f"{part}: " for part in first["loc"][:1])
        raise UsageError(f"--notify-email: {place}{first['msg']}") from None
    to = given.email_to if isinstance(given.email_to, str) else ", ".join(given.email_to)
    return {**given.model_dump(), "email_to": to}


@dataclass(frozen=True)
class Mail:
    to: str
    sender: str
    host: str
    port: int
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    use_tls: bool | None = None
    """None means TLS wherever the server offers it. A login always needs TLS."""

    def send(self, notice: Notice) -> None:
        try:
            message = self._message(notice)
            with self._connect() as server:
                self._log_in(server)
                refused = server.send_message(message)
        except smtplib.SMTPAuthenticationError:
            raise LiftbenchError(f"{self.host} refused the login of {self.user}") from None
        except UnicodeEncodeError:
            raise LiftbenchError("the SMTP user, password and host must be ASCII") from None
        except (OSError, ValueError) as error:
            raise LiftbenchError(f"{self.host}:{self.port}: {describe(error)}") from None
        if refused:
            raise LiftbenchError(f"{self.host} refused {', '.join(refused)}")

    def _message(self, notice: Notice) -> EmailMessage:
        message = EmailMessage()
        message["Subject"] = fit(notice.title, _MAX_SUBJECT, lambda t: t.replace("=?", "= ?"))
        message["From"], message["To"] = self.sender, self.to.replace(";", ",")
        message["Date"], message["Message-ID"] = formatdate(), make_msgid(domain="liftbench")
        message.set_content(notice.body(_MAX_BODY, str), cte="quoted-printable")
        return message

    def _connect(self) -> smtplib.SMTP:
        if self.port == _IMPLICIT_TLS_PORT:
            context = ssl.create_default_context()
            return smtplib.SMTP_SSL(self.host, self.port, timeout=_SMTP_SECONDS, context=context)
        return smtplib.SMTP(self.host, self.port, timeout=_SMTP_SECONDS)

    def _log_in(self, server: smtplib.SMTP) -> None:
        if self.port != _IMPLICIT_TLS_PORT:
            server.ehlo()
            needs_tls = self.user or self.use_tls
            if server.has_extn("starttls") and (needs_tls or self.use_tls is None):
                server.starttls(context=ssl.create_default_context())
            elif needs_tls:
                raise LiftbenchError(f"{self.host} offers no STARTTLS, so nothing was sent")
        if self.user:
            server.login(self.user, self.password or "")


def send_slack(url: str, notice: Notice) -> None:
    def plain(text: str) -> str:
        return without_mentions(html.escape(text, quote=False))

    title = fit(notice.title, 150, plain)
    body = notice.body(_SLACK_TEXT - 151, plain)
    _post(url, {"text": f"{title}\n{body}", "mrkdwn": False, "unfurl_links": False})


def send_discord(url: str, notice: Notice) -> None:
    embed = {
        "title": fit(notice.title, _DISCORD_TITLE, escape),
        "description": notice.body(_DISCORD_DESCRIPTION, escape),
        "color": _GREEN if notice.is_good else _RED,
    }
    _post(url, {"embeds": [embed], "allowed_mentions": {"parse": []}})


def _post(url: str, payload: dict[str, Any]) -> None:
    """Posts JSON to a webhook, with one retry after a 429. No error repeats the URL, a secret."""
    try:
        response = httpx2.post(url, json=payload, timeout=WEBHOOK_SECONDS)
        if response.status_code == 429:
            asked = response.headers.get("retry-after", "")
            time.sleep(min(int(asked) if asked.isdecimal() else 1, WEBHOOK_SECONDS))
            response = httpx2.post(url, json=payload, timeout=WEBHOOK_SECONDS)
    except (httpx2.InvalidURL, httpx2.UnsupportedProtocol):
        raise LiftbenchError("its address is not a URL") from None
    except httpx2.HTTPError as error:
        raise LiftbenchError(f"it could not be reached ({type(error).__name__})") from None
    if not response.is_success:
        raise LiftbenchError(f"it answered {response.status_code} {response.reason_phrase}")


def apprise_service(url: str) -> Any:
    """Apprise's notifier for the URL, or None if it knows no such address."""
    import apprise

    return apprise.Apprise.instantiate(url)


def send_apprise(url: str, notice: Notice) -> None:
    import apprise

    def inert(text: str) -> str:
        """Disarms mentions, and swaps the brackets that markup needs for a link or a tag."""
        return without_mentions(text).translate(str.maketrans("<>[]", "\u2039\u203a()"))

    if (service := apprise_service(url)) is None:
        raise LiftbenchError("Apprise does not know its address")
    # A service without titles gets the title as the body's first line.
    has_title = service.title_maxlen > 0
    title = fit(notice.title, service.title_maxlen, inert) if has_title else ""
    lines = notice.lines if has_title else (notice.title, *notice.lines)
    room = service.body_maxlen - (len(title) if service.overflow_amalgamate_title else 0)
    sender = apprise.Apprise()
    sender.add(service)
    if not sender.notify(
        Notice(title, lines, notice.is_good).body(room, inert),
        title,
        apprise.NotifyType.SUCCESS if notice.is_good else apprise.NotifyType.FAILURE,
        body_format=apprise.NotifyFormat.TEXT,
    ):
        raise LiftbenchError("the service did not take it")
