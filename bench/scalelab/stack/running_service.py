"""A service that already runs. One connection is made first, since HAProxy would not say why it cannot reach it."""

import socket
import ssl
from pathlib import Path

from scalelab import loopback
from scalelab.definition.url import Url
from scalelab.errors import BadInput, CannotMeasure
from scalelab_lb.settings import Server, Tls

CONNECT_TIMEOUT_S = 10


def reach(url: Url, ca_file: Path | None) -> Server:
    """All load then goes to the one address that answered."""
    context = _context(ca_file) if url.tls else None
    try:
        with _connect(url) as connection:
            address = str(connection.getpeername()[0])
            if context is None:
                return Server(1, url.port, host=address)
            with context.wrap_socket(connection, server_hostname=url.host) as secured:
                names = secured.getpeercert() or {}
    except ssl.SSLCertVerificationError as error:
        remedy = "To trust a private CA, name its certificate with --ca-file or service.ca_file"
        raise CannotMeasure("the service's certificate is not trusted", f"{error.verify_message}. {remedy}") from None
    except ssl.SSLError as error:
        raise CannotMeasure("the TLS handshake failed", f"{url.origin}: {error.reason}") from None
    except OSError as error:
        raise CannotMeasure("the service cannot be reached", f"{url.origin}: {error.strerror or error}") from None
    # HAProxy can check names alone. Python has just checked an address, so HAProxy holds to that certificate's name.
    own_names = (str(one[1]) for one in names.get("subjectAltName", ()) if one[0] == "DNS" and "*" not in one[1])
    name = next(own_names, "") if url.is_address else url.host
    trusted = ca_file.absolute() if ca_file else ssl.get_default_verify_paths().cafile or "@system-ca"
    return Server(1, url.port, host=address, tls=Tls(str(trusted), name, sni=not url.is_address))


def _context(ca_file: Path | None) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise BadInput(f"{ca_file} is not a file of PEM certificates: {error.strerror}") from None
    # From 3.13 Python refuses the CAs that people make with openssl's defaults. curl and HAProxy accept them.
    context.verify_flags &= ~(ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN)
    return context


def _connect(url: Url) -> socket.socket:
    # No resolver is asked for a name of this machine, so none can send that load elsewhere.
    if url.is_loopback and not url.is_address:
        return loopback.connect(url.port, CONNECT_TIMEOUT_S)
    return socket.create_connection((url.host, url.port), CONNECT_TIMEOUT_S)
