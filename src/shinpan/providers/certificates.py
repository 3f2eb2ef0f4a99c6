"""Whose certificates are trusted: the operating system's, and those that the usual variables name."""

import os
import ssl

import truststore

from shinpan.errors import InputError

_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE")


def trusted_certificates() -> ssl.SSLContext:
    context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    for variable in filter(os.environ.get, _CA_VARIABLES):
        try:
            context.load_verify_locations(os.environ[variable])
        except OSError as error:
            raise InputError(f"{variable} does not name a file of certificates: {error}") from error
    return context
