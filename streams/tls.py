"""TLS as the settings describe it."""

import ssl
from typing import Any

from driftchain.streams.errors import UserError


def tls_context(settings: Any, prefix: str) -> ssl.SSLContext:
    """From the settings `cafile`, `certfile`, `keyfile` and `password` behind this prefix."""
    cafile, certfile, keyfile, secret = (
        getattr(settings, prefix + name) for name in ("cafile", "certfile", "keyfile", "password")
    )
    setting = f"{prefix}cafile {cafile}"
    try:
        context = ssl.create_default_context(cafile=cafile)
        if certfile:
            setting = f"{prefix}certfile {certfile} with its {prefix}keyfile and {prefix}password"
            # With no password at all, OpenSSL would ask for one on the terminal.
            context.load_cert_chain(certfile, keyfile, secret.get_secret_value() if secret else "")
    except OSError as error:
        raise UserError(f"cannot load {setting}: {error.strerror}") from None
    return context
