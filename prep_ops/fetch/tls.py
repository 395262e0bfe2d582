"""The certificates that we trust."""

import functools
import ssl

import certifi

from prep_ops.errors import require_a_spare_file


@functools.cache
def tls_context(own_file: str | None) -> ssl.SSLContext:
    """`own_file` is `$SSL_CERT_FILE`. Made once: loading the certificates costs more than fetching ten images."""
    context = ssl.create_default_context()
    require_a_spare_file()  # Without one, OpenSSL trusts nobody and does not say so.
    # OpenSSL takes that file in place of the system's, and we mean it as an addition.
    if own_file or not context.cert_store_stats()["x509"]:
        context.load_verify_locations(certifi.where())
    return context
