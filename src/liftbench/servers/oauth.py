"""Logs in to a remote server once, by the SDK's browser flow. Tokens never enter a sandbox."""

import asyncio
import secrets
from pathlib import Path

import keyring
from keyring.errors import KeyringError
from mcp.client.oauth import (
    BrowserAuth,
    Discovery,
    FileOAuthStore,
    OAuthError,
    OAuthStore,
    RegisteredClient,
    ServerSettings,
    StoreKey,
)

from liftbench.core.arm import OAuthClient, Server
from liftbench.core.errors import PreflightError, describe
from liftbench.sandboxes import Settings

_KEYRING_SERVICE, _KEYRING_NAME = "liftbench", "key for server logins"


async def log_in(server: Server, settings: Settings) -> BrowserAuth:
    """Log in ahead of the first connection, whose start-up timeout is too short for a person."""
    assert server.url
    store = await asyncio.to_thread(_open_store, settings.home / "logins")
    auth = BrowserAuth("liftbench", store=store)
    try:
        if server.oauth_client:
            own = _settings_for(server.oauth_client, await auth.for_server(server.url).discover())
            auth = BrowserAuth("liftbench", store=store, server_settings={server.url: own})
        login = auth.for_server(server.url)
        if (await login.status()).state != "authorized":
            settings.say(f"Server {server.name} needs a login.")
            await login.authorize()
    except (OAuthError, ValueError) as error:
        raise PreflightError(f"the login failed: {describe(error)}") from error
    return auth


def _settings_for(client: OAuthClient, discovery: Discovery) -> ServerSettings:
    return ServerSettings(
        client=RegisteredClient(
            issuer=discovery.authorization_server.issuer,
            client_id=client.client_id,
            client_secret=client.client_secret,
        ),
        scopes=client.scopes,
        redirect_uri=client.redirect_uri or "http://127.0.0.1:0/callback",
        # A client that was registered by hand has a fixed redirect address.
        allow_fixed_redirect_uri=True,
    )


def _open_store(folder: Path) -> OAuthStore:
    """The store of OAuth tokens, which is encrypted if this machine has a keyring.

    The keyring holds a key and not the tokens, which are longer than some keyrings take.
    """
    plain = FileOAuthStore(folder, encryption_key=None)
    try:
        if (key := keyring.get_password(_KEYRING_SERVICE, _KEYRING_NAME)) is None:
            keyring.set_password(_KEYRING_SERVICE, _KEYRING_NAME, secrets.token_hex(32))
            key = keyring.get_password(_KEYRING_SERVICE, _KEYRING_NAME)
    except KeyringError:  # This machine has no keyring, like most servers and CI machines.
        return plain
    if not key:
        return plain
    return _EncryptedStore(FileOAuthStore(folder / "encrypted", encryption_key=key), plain)


class _EncryptedStore:
    """Keeps logins encrypted. One that was stored without a keyring is moved here when first read."""

    def __init__(self, encrypted: OAuthStore, plain: OAuthStore) -> None:
        self._encrypted = encrypted
        self._plain = plain

    async def get(self, key: StoreKey, /) -> str | None:
        if (value := await self._plain.get(key)) is not None:
            await self._encrypted.compare_and_set(key, await self._encrypted.get(key), value, None)
            await self._plain.compare_and_set(key, value, None, None)
        return await self._encrypted.get(key)

    async def compare_and_set(
        self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None, /
    ) -> bool:
        return await self._encrypted.compare_and_set(key, expected, value, ttl)
