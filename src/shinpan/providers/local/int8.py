"""The `local-int8:` provider. Rounding changes its answers a little, so it has a name and keys of its own."""

import dataclasses

from shinpan.providers import local as provider

SPEC = dataclasses.replace(provider.SPEC, int8=True)
