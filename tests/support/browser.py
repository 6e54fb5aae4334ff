"""Real Chromium and real Firefox behind one interface. Neither can look up a host name."""

import base64
import itertools
import json
import os
import re
import select
import shutil
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from websockets.sync.client import connect

_FLAGS = (
    "--headless",
    "--no-sandbox",  # CI is root, for whom Chromium has none.
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--hide-scrollbars",
    "--remote-debugging-pipe",
)
_KEYS = {"Tab": 9, "Enter": 13, "Escape": 27, " ": 32, "ArrowRight": 39, "ArrowDown": 40}
_WEBDRIVER_KEYS = {
    "Tab": "\ue004",
    "Enter": "\ue007",
    "Escape": "\ue00c",
    "ArrowRight": "\ue014",
    "ArrowDown": "\ue015",
}
_PREFERENCES = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.connectivity-service.enabled": False,
    "layout.css.prefers-color-scheme.content-override": 0,  # Dark.
    "ui.useOverlayScrollbars": 1,
    # Each further process costs a second of CPU.
    "fission.autostart": False,
    "dom.ipc.processCount": 1,
    "dom.ipc.processPrelaunch.enabled": False,
    "browser.newtabpage.enabled": False,
    "browser.newtab.preload": False,
}


class Browser(ExitStack):
    """One tab. It notes every request that a page makes, and whatever reaches the console."""

    def __init__(self):
        super().__init__()
        self.requests, self.complaints = [], []
        self._numbers, self._loads = itertools.count(1), 0
        self._home = self.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        self._env = {"HOME": self._home, "PATH": os.environ["PATH"]}

    def send(self, method, **params):
        self._transmit({"id": (number := next(self._numbers)), "method": method, "params": params})
        while (answer := self._receive()).get("id") != number:
            pass
        assert "error" not in answer, answer
        return answer["result"]

    def _load(self, begin):
        before = self._loads
        if begin():
            while self._loads == before:
                self._receive()

    def follow(self, selector):
        self._load(lambda: self.click(selector) or True)

    def texts(self, selector):
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return [" ".join(text.split()) for text in self.value(f"{found}.map(e => e.innerText)")]

    def text(self, selector):
        return " ".join(self.texts(selector))

    def click(self, selector):
        x, y = self.value(f"""{{
            const target = document.querySelector({json.dumps(selector)});
            target.scrollIntoView({{block: "center"}});
            const [box] = target.getClientRects();  // The middle of a wrapped link may be beside it.
            [box.x + box.width / 2, box.y + box.height / 2]
        }}""")
        self._click_at(x, y)


class Chromium(Browser):
    """Driven by the DevTools protocol, over a pipe."""

    program = shutil.which("chromium-headless-shell") or shutil.which("chromium")

    def __init__(self):
        super().__init__()
        self._unread, self._session = b"", {}
        # Chromium takes commands on descriptor 3 and answers on 4.
        shell = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null', "sh"]
        self._process = self.enter_context(
            subprocess.Popen(
                [*shell, self.program, *_FLAGS, f"--user-data-dir={self._home}"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=self._env,
            )
        )
        self.callback(self._process.terminate)
        tab = self.send("Target.createTarget", url="about:blank")
        self._session = self.send("Target.attachToTarget", **tab, flatten=True)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.send(f"{domain}.enable")

    def _transmit(self, message):
        self._process.stdin.write(json.dumps(message | self._session).encode() + b"\0")
        self._process.stdin.flush()

    def _receive(self):
        while b"\0" not in self._unread:
            assert select.select([self._process.stdout], [], [], 120)[0], "Chromium is silent"
            more = os.read(self._process.stdout.fileno(), 2**20)
            assert more, "Chromium has ended"
            self._unread += more
        text, _, self._unread = self._unread.partition(b"\0")
        message = json.loads(text)
        match message.get("method"):
            case "Page.loadEventFired":
                self._loads += 1
            case "Network.requestWillBeSent":
                self.requests.append(message["params"]["request"]["url"])
            case "Runtime.exceptionThrown" | "Runtime.consoleAPICalled" | "Log.entryAdded":
                # Chromium drops a request if the machine's network changes, which is no page's fault.
                if "net::ERR_NETWORK_CHANGED" not in str(message["params"]):
                    self.complaints.append(message["params"])
        return message

    def open(self, address, *, width=1280, height=800, scheme="light"):
        screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.send("Emulation.setDeviceMetricsOverride", **screen)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.send("Emulation.setEmulatedMedia", features=features)
        self._load(lambda: self.send("Page.navigate", url=address).get("loaderId"))

    def value(self, expression):
        answer = self.send(
            "Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def _click_at(self, x, y):
        for kind in ("mousePressed", "mouseReleased"):
            self.send("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1)

    def press(self, *keys):
        for key in keys:
            event = {"key": key, "windowsVirtualKeyCode": _KEYS[key]}
            text = {"Enter": "\r", " ": " "}.get(key, "")
            self.send("Input.dispatchKeyEvent", type="keyDown", text=text, **event)
            self.send("Input.dispatchKeyEvent", type="keyUp", **event)

    def type(self, text):
        self.send("Input.insertText", text=text)

    def screenshot(self):
        return base64.b64decode(self.send("Page.captureScreenshot")["data"])


class Firefox(Browser):
    """Driven by WebDriver BiDi. Its colour scheme is fixed when it starts, and is dark."""

    program = shutil.which("firefox-esr") or shutil.which("firefox")

    def __init__(self):
        super().__init__()
        lines = (f"user_pref({json.dumps(k)}, {json.dumps(v)});" for k, v in _PREFERENCES.items())
        Path(self._home, "user.js").write_text("\n".join(lines))
        log = Path(self._home, "log")
        words = [self.program, "--headless", "--profile", self._home, "--remote-debugging-port=0"]
        with log.open("w") as file:
            process = subprocess.Popen(words, stdout=file, stderr=file, env=self._env)
        self.enter_context(process)
        self.callback(process.kill)  # An orderly end takes seconds, and its children end with it.
        while not (found := re.search(r"listening on (ws://\S+)\n", log.read_text())):
            assert process.poll() is None, log.read_text()
            time.sleep(0.1)
        options = {"proxy": None, "max_size": None, "ping_interval": None, "open_timeout": 120}
        self._socket = self.enter_context(connect(f"{found[1]}/session", **options))
        self.send("session.new", capabilities={})
        self._tab = {"context": self.send("browsingContext.create", type="tab")["context"]}
        events = ["browsingContext.load", "network.beforeRequestSent", "log.entryAdded"]
        self.send("session.subscribe", events=events, contexts=[*self._tab.values()])

    def _transmit(self, message):
        self._socket.send(json.dumps(message))

    def _receive(self):
        message = json.loads(self._socket.recv(120))
        match message.get("method"):
            case "browsingContext.load":
                self._loads += 1
            case "network.beforeRequestSent":
                self.requests.append(message["params"]["request"]["url"])
            case "log.entryAdded":
                self.complaints.append(message["params"])
        return message

    def open(self, address, *, width=1280, height=800, scheme="dark"):
        assert scheme == "dark"
        size = {"width": width, "height": height}
        self.send("browsingContext.setViewport", **self._tab, viewport=size)
        self.send("browsingContext.navigate", **self._tab, url=address, wait="complete")

    def value(self, expression):
        answer = self.send(
            "script.evaluate", expression=expression, target=self._tab, awaitPromise=True
        )
        assert answer["type"] == "success", answer
        return _plain(answer["result"])

    def _act(self, device, actions):
        source = {"type": device, "id": device, "actions": actions}
        self.send("input.performActions", **self._tab, actions=[source])

    def _click_at(self, x, y):
        presses = [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")]
        self._act("pointer", [{"type": "pointerMove", "x": round(x), "y": round(y)}, *presses])

    def press(self, *keys):
        values = [_WEBDRIVER_KEYS.get(key, key) for key in keys]
        self._act("key", [{"type": t, "value": v} for v in values for t in ("keyDown", "keyUp")])

    def type(self, text):
        self.press(*text)

    def screenshot(self):
        return base64.b64decode(self.send("browsingContext.captureScreenshot", **self._tab)["data"])


def _plain(remote):
    return [*map(_plain, remote["value"])] if remote["type"] == "array" else remote.get("value")
